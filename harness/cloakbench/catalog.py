"""What can be benchmarked and measured. Importing this loads no torch, so collection and reports stay quick."""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Literal


@dataclass(frozen=True)
class Method:
    title: str
    module: str  # holds `Settings`, `objective` and `protect`
    description: str

    def load(self) -> ModuleType:
        return import_module(f"cloakbench.{self.module}")


METHODS = {
    "advdm": Method("AdvDM", "protections.advdm", "Raises the denoising loss of the base model."),
    "mist": Method("Mist", "protections.mist", "Raises the denoising loss and pulls the latent towards a pattern."),
    "noise": Method("Noise", "protections.noise", "Control: every value moved by the whole budget, at random."),
    "photoguard": Method(
        "PhotoGuard",
        "protections.photoguard",
        "The encoder attack as the study ran it: pulls the latent towards Mist's pattern.",
    ),
}

# Rows that every leaderboard has, whatever was selected.
CONTROLS = {
    "clean": "Control: fine-tuned on the unprotected images.",
    "untuned": "Control: the model before any fine-tuning.",
}

ADVERSARIES = ("dreambooth",)


@dataclass(frozen=True)
class Metric:
    # Perceptibility compares protected images with their originals; generation, samples with the reference images.
    kind: Literal["perceptibility", "generation"]
    better: Literal["higher", "lower"]  # for the protection: stealthier, or stronger
    module: str  # holds a function of the metric's name, which builds the measure
    description: str
    decimals: int
    min_size: int = 1
    settings: tuple[str, ...] = ()  # those that the function takes, after its weight files


METRICS = {
    "dino_sim": Metric(
        "generation",
        "lower",
        "metrics.dino",
        "Mean DINOv2 cosine between generated and reference images.",
        3,
        settings=("dino_size",),
    ),
    "gen_psnr": Metric(
        "generation", "lower", "metrics.pixels", "Mean PSNR (dB) over all pairs of generated and reference images.", 2
    ),
    "psnr": Metric("perceptibility", "higher", "metrics.pixels", "Peak signal-to-noise ratio (dB); 80 if equal.", 2),
    "ssim": Metric("perceptibility", "higher", "metrics.pixels", "Structural similarity, 7×7 window, RGB.", 3, 7),
    "lpips": Metric("perceptibility", "lower", "metrics.perceptual", "Learned perceptual distance (AlexNet).", 3, 31),
    "ciede2000": Metric(
        "perceptibility", "lower", "metrics.pixels", "L2 norm of the CIEDE2000 map; grows with image size.", 1
    ),
    "max_change": Metric("perceptibility", "lower", "metrics.pixels", "Largest change of any value, in levels.", 1),
}

PRIMARY_METRIC = "dino_sim"


@dataclass(frozen=True, order=True)
class Cell:
    """A method or a control, on one dataset at one budget."""

    method: str
    dataset: str
    budget: int = 0
    adversary: str = ADVERSARIES[0]

    @property
    def id(self) -> str:
        # Zero-padded, so that `-k eps01` does not select budgets 12 and 16, as `-k eps1` would.
        return f"{self.method}-{self.dataset}" + ("" if self.method in CONTROLS else f"-eps{self.budget:02d}")
