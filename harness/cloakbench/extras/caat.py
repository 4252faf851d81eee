"""CAAT (Xu et al. 2024, arXiv:2404.15081): attack the images while cross-attention learns them.

Each step computes the denoising loss D once, under the class prompt. One backward pass then serves two updates: a sign
step on the images that raises D, and an AdamW step on cross-attention's keys and values that lowers it. The `full`
preset's 250 steps of 0.6375 levels and its rate are the reference script's.

Departure: that script mirrors half of the images as it loads them, and saves them so.
"""

from dataclasses import replace

import torch
from torch import Tensor

from cloakbench.api import (
    Ascent,
    NonNegative,
    Objective,
    Optimizer,
    Optimizing,
    Task,
    batches,
    denoising_loss,
    keys_and_values,
    step_along,
)


class Settings(Ascent):
    lr: NonNegative
    weight_decay: NonNegative
    max_grad_norm: NonNegative


def objective(task: Task, settings: Settings) -> Objective:
    D = denoising_loss(task, task.prompts.class_prompt)
    return lambda x, draws: D(task.model.encode(x), draws)


def protect(task: Task, settings: Settings) -> Tensor:
    task, x, count = replace(task, model=task.model.copy()), task.clean, task.counter("step")
    D, adamw = objective(task, settings), settings.model_dump(include={"steps", "lr", "weight_decay", "max_grad_norm"})
    constant = Optimizing(optimizer="adamw", text_lr=0, decay_share=0, **adamw)
    with Optimizer(task.model, keys_and_values(task.model), constant) as optimizer:
        for step in range(settings.steps):
            gradients = []
            for rows in batches(len(x), task.micro_batch):
                images = x[rows].detach().requires_grad_()
                optimizer.backward(D(images, task.draws[rows]).sum() / len(x))
                assert images.grad is not None
                gradients.append(images.grad)
            x = step_along(task, x, torch.cat(gradients), settings.step_levels)
            optimizer.step()
            count(step + 1, settings.steps)
    return x
