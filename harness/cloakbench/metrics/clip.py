"""Quality as CLIP's choice between two prompts (Wang et al. 2023, arXiv:2207.12396), with the study's prompts."""

import warnings
from pathlib import Path

from PIL import Image
from pyiqa.archs import clip_model
from pyiqa.archs.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
from torch import Tensor
from torch.nn.functional import normalize
from torchvision.transforms import functional as transforms

from cloakbench.data.images import Pixels
from cloakbench.kernels.networks import frozen_on
from cloakbench.metrics.features import batched, shared
from cloakbench.metrics.measure import Measure, resized, unit_tensor
from cloakbench.metrics.towers import ImageTower, text_features

SIDE = 224


def clip_iqa(rn50: Path, *, device: str = "cpu") -> Measure:
    """As in piq. pyiqa's own `clipiqa` has other prompts and does not resize."""
    return _Clip.load(rn50, Image.Resampling.BILINEAR, device).preference("Good photo.", "Bad photo.")


def clip_iqac(vit: Path, *, quality_word: str = "face", device: str = "cpu") -> Measure:
    return _contrast(vit, device, f"a good photo of {quality_word}", f"a bad photo of {quality_word}")


def clip_face_iqa(vit: Path, *, device: str = "cpu") -> Measure:
    return _contrast(vit, device, "good face", "bad face")


def _contrast(vit: Path, device: str, *prompts: str) -> Measure:
    """P(good) − P(bad)."""
    good = _Clip.load(vit, Image.Resampling.BICUBIC, device).preference(*prompts)
    return lambda images, references: 2 * good(images, references) - 1


def clip_input(pictures: Pixels, device: str) -> Tensor:
    return transforms.normalize(unit_tensor(pictures, device), OPENAI_CLIP_MEAN, OPENAI_CLIP_STD)


class _Clip:
    def __init__(self, file: Path, resampling: Image.Resampling, device: str) -> None:
        with warnings.catch_warnings(action="ignore"):  # OpenAI's files are TorchScript, which is deprecated
            network = self.network = frozen_on(device, clip_model.load(str(file), "cpu"))
        tower = ImageTower(network.visual) if isinstance(network.visual, clip_model.VisionTransformer) else None

        def features(pictures: Pixels) -> Tensor:
            x = clip_input(resized(pictures, SIDE, resampling), device)
            return tower.features(tower.patch_tokens(x)) if tower else normalize(network.encode_image(x, False))

        self.image_features = batched(features)

    @staticmethod
    @shared
    def load(file: Path, resampling: Image.Resampling, device: str) -> "_Clip":
        return _Clip(file, resampling, device)

    def preference(self, *prompts: str) -> Measure:
        """The mean probability of the first prompt."""
        texts = (self.network.logit_scale.exp() * text_features(self.network, list(prompts))).cpu().double()
        return lambda images, _: float((self.image_features(images) @ texts.T).softmax(dim=1)[:, 0].mean())
