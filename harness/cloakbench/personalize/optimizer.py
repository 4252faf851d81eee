"""What turns gradients into updates."""

from collections.abc import Iterable
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from torch import Tensor

from cloakbench.config.schema import Precision, TrainSettings


def make_adamw(unet: Iterable[Tensor], text: Iterable[Tensor], settings: TrainSettings) -> torch.optim.Optimizer:
    groups: list[dict[str, Any]] = [{"params": list(unet)}, {"params": list(text), "lr": settings.text_lr}]
    if settings.optimizer == "adamw8bit":
        from bitsandbytes.optim import AdamW8bit

        return AdamW8bit(groups, lr=settings.lr, weight_decay=settings.weight_decay)
    return torch.optim.AdamW(groups, lr=settings.lr, weight_decay=settings.weight_decay, fused=True)


def rate_share(step: int, settings: TrainSettings) -> float:
    """1, then falling linearly towards 0 over the last `decay_share` of the steps."""
    return min(1.0, (settings.steps - step) / max(1.0, settings.decay_share * settings.steps))


def make_accelerator(device_type: str, precision: Precision) -> Accelerator:
    # accelerate keeps one precision and device per process unless it is reset.
    AcceleratorState._reset_state(reset_partial_state=True)
    accelerator = Accelerator(
        cpu=device_type == "cpu",
        mixed_precision=precision if precision in ("bf16", "fp16") else "no",
        device_placement=False,
    )
    if precision == "fp16" and device_type == "cpu":  # accelerate scales the loss on every other device
        accelerator.scaler, accelerator.native_amp = torch.amp.GradScaler("cpu"), True
    return accelerator
