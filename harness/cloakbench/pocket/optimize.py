"""The optimization loop that trains the pocket model's networks."""

import math
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

import torch
from torch import Tensor, nn


def optimize(
    model: nn.Module, loss_at: Callable[[int], Tensor], steps: int, lr: float, by_muon: Sequence[Tensor] = ()
) -> Iterator[int]:
    """AdamW with a warm-up and a cosine decay. Reports and yields after every twentieth of the steps.

    The weights in `by_muon` are trained by Muon instead, which reaches the same loss in far fewer steps.
    """
    # Muon takes matrices only, so it updates flat views of the convolutions' weights.
    matrices = {weight: weight.detach().flatten(1) for weight in by_muon}
    others = [weight for weight in model.parameters() if weight not in matrices]
    optimizers: list[torch.optim.Optimizer] = [torch.optim.AdamW(others, lr, betas=(0.9, 0.99), fused=True)]
    if matrices:
        optimizers.append(torch.optim.Muon(list(matrices.values()), lr, 0.03, adjust_lr_fn="match_rms_adamw"))

    def share(step: int) -> float:
        return min(1, (step + 1) / 200) * (1 + math.cos(math.pi * step / steps)) / 2

    schedules = [torch.optim.lr_scheduler.LambdaLR(optimizer, share) for optimizer in optimizers]
    losses = []
    for step in range(1, steps + 1):
        loss = loss_at(step)
        model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for weight, matrix in matrices.items():
            matrix.grad = None if weight.grad is None else weight.grad.flatten(1)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
        losses.append(loss.item())
        if step % math.ceil(steps / 20) == 0 or step == steps:
            print(f"step {step}/{steps}: loss {fmean(losses):.4f}", flush=True)
            losses.clear()
            yield step
