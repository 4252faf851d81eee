"""Quality as CLIP's choice between two prompts (Wang et al. 2023, arXiv:2207.12396), with the study's prompts."""

import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from PIL import Image
from pyiqa.archs import clip_model
from pyiqa.archs.clip_imports import clip
from pyiqa.archs.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
from torch import Tensor
from torch.nn.functional import normalize
from torchvision.transforms import functional as transforms

from cloakbench.data.images import Pixels
from cloakbench.metrics.features import remembering, shared
from cloakbench.metrics.measure import Measure, each, resized, unit_tensor

SIDE = 224


def clip_iqa(rn50: Path) -> Measure:
    """As in piq. pyiqa's own `clipiqa` has other prompts and does not resize."""
    good = _Clip.load(rn50, Image.Resampling.BILINEAR, False).preference("Good photo.", "Bad photo.")
    return each(good)


def clip_iqac(vit: Path, *, quality_word: str = "face") -> Measure:
    return _contrast(vit, f"a good photo of {quality_word}", f"a bad photo of {quality_word}")


def clip_face_iqa(vit: Path) -> Measure:
    return _contrast(vit, "good face", "bad face")


def _contrast(vit: Path, *prompts: str) -> Measure:
    """P(good) − P(bad)."""
    good = _Clip.load(vit, Image.Resampling.BICUBIC, True).preference(*prompts)
    return each(lambda picture: 2 * good(picture) - 1)


def clip_input(picture: Pixels) -> Tensor:
    return transforms.normalize(unit_tensor(picture), OPENAI_CLIP_MEAN, OPENAI_CLIP_STD)


@torch.no_grad()
def text_features(network: clip_model.CLIP, prompts: list[str]) -> Tensor:
    return normalize(torch.cat([network.encode_text(tokens) for tokens in clip.tokenize(prompts).split(32)]))


class _Clip:
    def __init__(self, file: Path, resampling: Image.Resampling, positions: bool) -> None:
        with warnings.catch_warnings(action="ignore"):  # OpenAI's files are TorchScript, which is deprecated
            network = self.network = clip_model.load(str(file), "cpu").requires_grad_(False)
        self.image_features = remembering(
            lambda picture: normalize(network.encode_image(clip_input(resized(picture, SIDE, resampling)), positions))
        )

    @staticmethod
    @shared
    def load(file: Path, resampling: Image.Resampling, positions: bool) -> "_Clip":
        return _Clip(file, resampling, positions)

    def preference(self, *prompts: str) -> Callable[[Pixels], Tensor]:
        """The probability of the first prompt."""
        texts = self.network.logit_scale.exp() * text_features(self.network, list(prompts))
        return lambda picture: (self.image_features(picture) @ texts.T).softmax(dim=1)[0, 0]
