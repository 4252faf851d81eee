"""Where the learned metrics' weights come from: the user's folder, or their publisher. Finding them needs no torch."""

import os
from dataclasses import dataclass
from pathlib import Path

from cloakbench.catalog import METRICS
from cloakbench.downloads import hub_file, reachable
from cloakbench.errors import InputError

PYIQA = "chaofengc/IQA-PyTorch-Weights"
OPENAI = "https://openaipublic.azureedge.net/clip/models"
RN50 = "afeb0e10f9e5a86da6080e35cf09123aca3b358a0c3e3b6c78a7b63bc04b6762"
VIT = "40d365715913c9da98579312b702a82c18be219cc2a73407c4526f58eba950af"


@dataclass(frozen=True)
class KnownAnswer:
    """What a metric comes to on fixed pictures with the real weights."""

    metric: str
    value: float
    tolerance: float = 5e-4  # well above float noise, and well below what any other weights come to
    photograph: bool = False  # for a metric that gives all drawings the same score


@dataclass(frozen=True)
class WeightFile:
    name: str  # within the user's folder
    source: str  # a hub repository, or the web folder that it is in
    sha256: str = ""  # or its beginning
    known_answer: KnownAnswer | None = None  # proves the weights in any file, so the checksum guards downloads only

    @property
    def on_hub(self) -> bool:
        return "://" not in self.source

    @property
    def url(self) -> str:
        folder = f"https://huggingface.co/{self.source}/resolve/main" if self.on_hub else self.source
        return f"{folder}/{Path(self.name).name}"


WEIGHTS = {
    "alexnet": WeightFile(
        "alexnet-owt-7be5be79.pth", "https://download.pytorch.org/models", "7be5be79", KnownAnswer("lpips", 0.45652)
    ),
    "brisque": WeightFile("brisque_svm_weights.pth", PYIQA, known_answer=KnownAnswer("brisque", 6.22, 0.5, True)),
    "clip_rn50": WeightFile("RN50.pt", f"{OPENAI}/{RN50}", RN50),
    "clip_vit": WeightFile("ViT-B-32.pt", f"{OPENAI}/{VIT}", VIT),
    "dino_config": WeightFile("dinov2-small/config.json", "facebook/dinov2-small"),
    "dino": WeightFile(
        "dinov2-small/model.safetensors", "facebook/dinov2-small", known_answer=KnownAnswer("dino_sim", 0.50175)
    ),
    "inception": WeightFile(
        "pt_inception-2015-12-05-6726825d.pth",
        "https://github.com/mseitzer/pytorch-fid/releases/download/fid_weights",
        "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2",
    ),
    "liqe": WeightFile("liqe_mix.pt", PYIQA),
    "sface": WeightFile(
        "face_recognition_sface_2021dec.onnx",
        "opencv/face_recognition_sface",
        "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
    ),
    "vgg": WeightFile(
        "vgg16.tv_in1k/model.safetensors",
        "timm/vgg16.tv_in1k",
        "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    ),
    "yunet": WeightFile(
        "face_detection_yunet_2023mar.onnx",
        "opencv/face_detection_yunet",
        "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
    ),
}


def torch_cache() -> Path:
    """Where torchvision keeps what it downloads."""
    home = os.environ.get("TORCH_HOME") or Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch")
    return Path(home, "hub", "checkpoints").expanduser()


def weights_of(metric: str) -> list[WeightFile]:
    return [WEIGHTS[name] for name in METRICS[metric].weights]


def find_weights(metric: str, folder: Path | None) -> list[Path]:
    """The files that `metric` needs, downloaded if need be."""
    return find_all(weights_of(metric), folder)


def find_all(weights: list[WeightFile], folder: Path | None) -> list[Path]:
    found = {weight: find_file(weight, folder) for weight in weights}
    if missing := [weight for weight, file in found.items() if file is None]:
        raise InputError(f"Its weights could not be downloaded. {advice(missing)}")
    return [file for file in found.values() if file]


def find_file(weight: WeightFile, folder: Path | None) -> Path | None:
    if folder and (folder / weight.name).is_file():
        return folder / weight.name
    try:
        return hub_file(weight.source, [Path(weight.name).name]) if weight.on_hub else _web_file(weight)
    except Exception:  # each library has its own errors for a download that broke off
        return None


def advice(weights: list[WeightFile]) -> str:
    steps = " and ".join(f"{weight.url} as DIR/{weight.name}" for weight in weights)
    return f"Run with a network, or save {steps}, and add --set weights=DIR."


def _web_file(weight: WeightFile) -> Path | None:
    file = torch_cache() / weight.name
    if not file.is_file() and reachable(weight.url):
        from torch.hub import download_url_to_file

        file.parent.mkdir(parents=True, exist_ok=True)
        download_url_to_file(weight.url, str(file), hash_prefix=weight.sha256)
    return file if file.is_file() else None
