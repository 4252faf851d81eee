"""LIQE (Zhang et al. 2023, arXiv:2303.14968) with its multi-dataset weights, on pyiqa's CLIP.

pyiqa's own class does not give the scene, and keeps text features in a file that it reuses whatever the weights.
"""

from collections.abc import Callable
from itertools import product
from pathlib import Path
from statistics import fmean

import torch
from pyiqa.archs.arch_util import clean_state_dict
from pyiqa.archs.clip_model import build_model
from pyiqa.archs.liqe_arch import dists_map as DISTORTIONS
from pyiqa.archs.liqe_arch import qualitys as QUALITIES
from pyiqa.archs.liqe_arch import scenes as SCENES
from torch import Tensor

from cloakbench.data.images import Pixels
from cloakbench.kernels.networks import frozen_on
from cloakbench.metrics.clip import SIDE, clip_input
from cloakbench.metrics.features import batched, shared
from cloakbench.metrics.measure import Measure
from cloakbench.metrics.towers import ImageTower, text_features

STRIDE, CROPS = 32, 15  # the stride is the side of a patch


def liqe(weights: Path, *, device: str = "cpu") -> Measure:
    """The expected quality, from 1 to 5."""
    joint = _joint_distribution(weights, device)
    grades = torch.arange(1, len(QUALITIES) + 1).double()
    return lambda images, _: float((joint(images).sum(dim=(2, 3)) @ grades).mean())


def liqe_scene_human(weights: Path, *, device: str = "cpu") -> Measure:
    joint = _joint_distribution(weights, device)
    return lambda images, _: fmean(SCENES[scene] == "human" for scene in joint(images).sum(dim=(1, 3)).argmax(dim=1))


@shared
def _joint_distribution(weights: Path, device: str) -> Callable[[Pixels], Tensor]:
    """Each picture's probabilities, by quality, scene and distortion."""
    saved = clean_state_dict(torch.load(weights, map_location="cpu", weights_only=True)["params"])
    state = {key.removeprefix("clip_model."): value for key, value in saved.items()}
    network = build_model(dict(state)).float()
    network.load_state_dict(state)  # building it rounded them to fp16
    frozen_on(device, network)
    scale = network.logit_scale.exp()
    if round(float(scale)) != 100:  # LIQE leaves it as in OpenAI's CLIP
        raise ValueError("these are not LIQE's weights")
    prompts = [
        f"a photo of a {scene} with {distortion} artifacts, which is of {quality} quality"
        for quality, scene, distortion in product(QUALITIES, SCENES, DISTORTIONS)
    ]
    tower, texts = ImageTower(network.visual), text_features(network, prompts)

    def joint(pictures: Pixels) -> Tensor:
        grid, across = tower.patch_tokens(clip_input(pictures, device)), SIDE // STRIDE
        places = list(product(*(range(patches - across + 1) for patches in grid.shape[1:3])))
        crops = [grid[:, y : y + across, x : x + across] for y, x in places[:: max(1, len(places) // CROPS)][:CROPS]]
        logits = (scale * tower.features(torch.cat(crops)) @ texts.T).unflatten(0, (len(crops), len(pictures)))
        return logits.mean(dim=0).softmax(dim=1).view(-1, len(QUALITIES), len(SCENES), len(DISTORTIONS))

    return batched(joint)
