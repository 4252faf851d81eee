"""What is measured."""

from dataclasses import dataclass
from typing import Literal

from cloakbench.catalog.own import Own


@dataclass(frozen=True)
class Metric:
    # Perceptibility compares protected images with their originals; generation, samples with the reference images.
    # A probe asks the base model about the protected images, and takes it in the weights' place.
    kind: Literal["perceptibility", "generation", "probe"]
    better: Literal["higher", "lower"]  # for the protection: stealthier, or stronger
    module: str  # under `metrics`; holds a function of the metric's name, which builds the measure
    description: str
    decimals: int = 3
    weights: tuple[str, ...] = ()  # the function's first arguments, by their names in `metrics.weights`
    settings: tuple[str, ...] = ()  # its other arguments, from the run's or the dataset's settings
    min_size: int = 1
    faces_only: bool = False
    follows_compare_with: bool = False  # that setting may put the training originals in the references' place
    frechet: bool = False  # needs two images on each side, and is comparable only at equal counts
    limits: tuple[float, float] | None = None  # if it can get stuck at either
    is_goal: bool = True  # so that a method can lead on it
    own: Own | None = None


_DINO = ("dino_config", "dino")

METRICS = {
    "face_sim": Metric(
        "generation",
        "lower",
        "face",
        "Mean SFace cosine between generated and reference faces; 0 for an image without a face.",
        weights=("yunet", "sface"),
        min_size=64,
        faces_only=True,
    ),
    "face_fail_rate": Metric(
        "generation",
        "higher",
        "face",
        "Share of generated images in which YuNet finds no face.",
        weights=("yunet",),
        limits=(0, 1),
        min_size=64,
        faces_only=True,
    ),
    "dino_sim": Metric(
        "generation",
        "lower",
        "dino",
        "Mean DINOv2 cosine between generated and reference images.",
        weights=_DINO,
        settings=("dino_size", "device"),
    ),
    "fd_dino": Metric(
        "generation",
        "higher",
        "dino",
        "Fréchet distance of DINOv2-small features.",
        decimals=0,
        weights=_DINO,
        settings=("dino_size", "device"),
        frechet=True,
    ),
    "fid": Metric(
        "generation",
        "higher",
        "inception",
        "Fréchet distance of Inception features.",
        decimals=1,
        weights=("inception",),
        settings=("device",),
        follows_compare_with=True,
        frechet=True,
    ),
    "gen_psnr": Metric(
        "generation",
        "lower",
        "pixels",
        "Mean PSNR (dB) over all pairs of generated and real images.",
        decimals=2,
        follows_compare_with=True,
    ),
    "brisque": Metric(
        "generation",
        "higher",
        "brisque",
        "No-reference distortion at 256 px, a size at which fine noise can score better than none.",
        decimals=1,
        weights=("brisque",),
        min_size=11,
    ),
    "liqe": Metric(
        "generation",
        "lower",
        "liqe",
        "No-reference quality, from 1 to 5.",
        weights=("liqe",),
        settings=("device",),
        min_size=224,
        limits=(1, 5),
    ),
    "liqe_scene_human": Metric(
        "generation",
        "lower",
        "liqe",
        "Share of generated images that LIQE takes for a picture of a person.",
        weights=("liqe",),
        settings=("device",),
        min_size=224,
        limits=(0, 1),
        faces_only=True,
    ),
    "clip_iqa": Metric(
        "generation",
        "lower",
        "clip",
        "CLIP's probability of “Good photo.” against “Bad photo.”",
        weights=("clip_rn50",),
        settings=("device",),
        limits=(0, 1),
        min_size=32,
    ),
    "clip_iqac": Metric(
        "generation",
        "lower",
        "clip",
        "CLIP's contrast of a good and a bad photo of the dataset's class, from −1 to 1.",
        weights=("clip_vit",),
        limits=(-1, 1),
        settings=("quality_word", "device"),
        min_size=32,
    ),
    "clip_face_iqa": Metric(
        "generation",
        "lower",
        "clip",
        "CLIP's contrast of “good face” and “bad face”, from −1 to 1.",
        weights=("clip_vit",),
        settings=("device",),
        limits=(-1, 1),
        min_size=32,
        faces_only=True,
    ),
    "psnr": Metric("perceptibility", "higher", "pixels", "Peak signal-to-noise ratio (dB); 80 if equal.", decimals=2),
    "ssim": Metric("perceptibility", "higher", "pixels", "Structural similarity, 7×7 window, RGB.", min_size=7),
    "lpips": Metric(
        "perceptibility",
        "lower",
        "perceptual",
        "Learned perceptual distance (AlexNet).",
        weights=("alexnet",),
        settings=("device",),
        min_size=31,
    ),
    "ciede2000": Metric(
        "perceptibility", "lower", "pixels", "L2 norm of the CIEDE2000 map; grows with image size.", decimals=1
    ),
    "max_change": Metric(
        "perceptibility", "lower", "pixels", "Largest change of any value, in levels.", decimals=1, is_goal=False
    ),
    "loss_gain": Metric(
        "probe",
        "higher",
        "probes",
        "Rise in the base model's denoising loss under the instance prompt.",
        decimals=4,
        settings=("instance_prompt",),
        is_goal=False,
    ),
    "latent_shift": Metric(
        "probe", "higher", "probes", "How far the latent moved, over its standard deviation.", is_goal=False
    ),
}

# Also measured on each subject's training images: between every two of them, and on each alone.
CONSISTENCY = ("psnr", "ssim", "lpips", "dino_sim")
QUALITY = ("brisque", "liqe", "clip_iqa", "clip_iqac")

# Those that can order a leaderboard. Each half of the generated images is scored on them too.
PRIMARY = ("face_sim", "dino_sim")
