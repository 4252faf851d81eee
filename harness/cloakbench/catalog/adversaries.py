"""What adversaries are made of. The adversaries themselves are tables in the presets."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from cloakbench.catalog.own import Own

PLAIN = "dreambooth"  # the study's adversary, and its trainer


def plain_first(adversary: str) -> tuple[bool, str]:
    """A sort key."""
    return adversary != PLAIN, adversary


@dataclass(frozen=True)
class Purifier:
    title: str
    module: str  # under `purifiers`; holds a function of the purifier's name
    uses_model: bool = False
    weights: tuple[str, ...] = ()  # by their names in `metrics.weights`
    own: Own | None = None

    def load(self, name: str) -> Callable[..., Any]:
        return self.own.definition if self.own else getattr(import_module(f"cloakbench.purifiers.{self.module}"), name)


PURIFIERS = {
    "jpeg": Purifier("JPEG", "filters"),
    "blur": Purifier("Gaussian blur", "filters"),
    "gauss": Purifier("Gaussian noise", "filters"),
    "rescale": Purifier("down- and upscaling", "filters"),
    "adverse": Purifier("AdverseCleaner", "adverse"),
    "vae": Purifier("a VAE round trip", "latent", uses_model=True),
    "sdedit": Purifier("SDEdit", "latent", uses_model=True),
    "impress": Purifier("IMPRESS", "impress", uses_model=True, weights=("vgg",)),
}

# Each is a function of its name in `personalize.trainers`.
TRAINERS = {
    PLAIN: "DreamBooth",
    "lora": "LoRA",
    "textual_inversion": "Textual Inversion",
    "custom_diffusion": "Custom Diffusion",
    "krona": "DiffuseKronA",
}
