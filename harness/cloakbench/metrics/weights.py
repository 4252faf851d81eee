"""Where the learned metrics' weights come from: the user's folder, or their publisher. Finding them needs no torch."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cloakbench.downloads import hub_file, reachable
from cloakbench.errors import InputError

ALEXNET_URL = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"
DINO_REPO = "facebook/dinov2-small"


def torch_cache() -> Path:
    """Where torchvision keeps what it downloads."""
    home = os.environ.get("TORCH_HOME") or Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch")
    return Path(home, "hub", "checkpoints").expanduser()


def _fetch_alexnet(name: str) -> Path | None:
    file = torch_cache() / name
    if not file.is_file() and reachable(ALEXNET_URL):
        from torch.hub import download_url_to_file

        file.parent.mkdir(parents=True, exist_ok=True)
        download_url_to_file(ALEXNET_URL, str(file), hash_prefix=file.stem.rpartition("-")[2])
    return file if file.is_file() else None


def _fetch_dino(name: str) -> Path | None:
    return hub_file(DINO_REPO, [Path(name).name])


@dataclass(frozen=True)
class Weights:
    names: tuple[str, ...]  # within the user's folder
    origin: str
    fetch: Callable[[str], Path | None]
    known_answer: float  # of the real weights on `build.probe()`


WEIGHTS = {
    "lpips": Weights(("alexnet-owt-7be5be79.pth",), ALEXNET_URL, _fetch_alexnet, 0.45652),
    "dino_sim": Weights(
        ("dinov2-small/config.json", "dinov2-small/model.safetensors"),
        f"https://huggingface.co/{DINO_REPO}",
        _fetch_dino,
        0.50175,
    ),
}


def find_weights(metric: str, folder: Path | None) -> list[Path]:
    """The files that `metric` needs, downloaded if need be."""
    if metric not in WEIGHTS:
        return []
    weights = WEIGHTS[metric]
    if folder and all((folder / name).is_file() for name in weights.names):
        return [folder / name for name in weights.names]
    try:
        files = [file for name in weights.names if (file := weights.fetch(name))]
    except Exception as error:  # each library has its own errors for a download that broke off
        raise InputError(f"Its weights could not be downloaded ({type(error).__name__}). {advice(metric)}") from error
    if len(files) < len(weights.names):
        raise InputError(f"Its weights could not be downloaded. {advice(metric)}")
    return files


def advice(metric: str) -> str:
    weights = WEIGHTS[metric]
    places = " and ".join(f"DIR/{name}" for name in weights.names)
    return f"Run with a network, or get {weights.origin}, save it as {places}, and add --set weights=DIR."
