"""Between 8-bit pictures (N × H × W × 3) and the tensors that models see (N × 3 × H × W, in [-1, 1])."""

from typing import Literal

import torch
from torch import Tensor

from cloakbench.data.images import Pixels
from cloakbench.errors import BrokenRun

LEVEL = 2 / 255

Rounding = Literal["nearest", "floor"]


def to_tensor(pixels: Pixels, device: torch.device | str = "cpu") -> Tensor:
    return (torch.tensor(pixels).permute(0, 3, 1, 2).contiguous() / 127.5 - 1).to(device)


def to_pixels(images: Tensor, rounding: Rounding = "nearest") -> Pixels:
    if not images.isfinite().all():  # they would turn black
        raise BrokenRun("an image has values that are not finite")
    levels = (images.detach().float().cpu() + 1) * 127.5
    levels = (levels.round() if rounding == "nearest" else levels.floor()).clamp(0, 255)
    return levels.to(torch.uint8).permute(0, 2, 3, 1).contiguous().numpy()


def batches(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]
