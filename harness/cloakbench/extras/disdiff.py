"""DisDiff (Liu et al. 2024, arXiv:2405.20584): ASPL that also draws the model's attention off the identifier.

Maximizes the denoising loss D + w·(1 − e)², where e is the identifier's share of the attention's energy, at the
timesteps that SimAC's search finds. Each image's step is scaled by h(t) = (1 + cos(πt/999))/2. `full` has the reference
code's counts.

Departures: that code takes the identifier to be token 4 and each word to be one token, where this looks them up.
Otherwise as ASPL.
"""

import math
from dataclasses import replace

import torch
from pydantic import StrictBool
from torch import Tensor

from cloakbench.api import (
    Alternating,
    Draws,
    NonNegative,
    Objective,
    Positive,
    Search,
    Task,
    Timesteps,
    Work,
    alternate,
    batches,
    cross_attention,
    gradient,
    mean_square,
    search_timesteps,
    step_along,
    token_positions,
)


class Settings(Alternating):
    search: Search
    erasure_weight: NonNegative
    attention_scale: Positive  # before the softmax over the words
    step_schedule: StrictBool

    def work(self, timesteps: int) -> Work:
        work = super().work(timesteps)
        return replace(work, sign_steps=work.sign_steps + self.search.sign_steps(timesteps))


def h(t: Tensor, timesteps: int) -> Tensor:
    return (1 + torch.cos(math.pi * t / (timesteps - 1))) / 2


def energy(task: Task, attention: Tensor, settings: Settings) -> Tensor:
    """e, from the mean attention of all images: places × tokens."""
    prompt = task.prompts.instance_prompt
    words, identifier = (token_positions(task.model, prompt, part) for part in (prompt, task.identifier))
    P = (settings.attention_scale * attention[:, words]).softmax(dim=-1)
    return P[:, identifier.start - words.start : identifier.stop - words.start].square().sum() / P.square().sum()


def objective(task: Task, settings: Settings, timesteps: Timesteps | None = None, x: Tensor | None = None) -> Objective:
    """e couples the images. Given them all as `x`, a micro-batch gets the gradient that it would have among them."""
    model, text = task.model, task.model.embed([task.prompts.instance_prompt])

    def predict(x: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        with cross_attention(model, coarseness=4) as maps:
            D = mean_square(model.error(model.add_noise(model.encode(x), draws, timesteps), text))
        return D, torch.cat(maps, dim=1).mean(dim=1).sum(dim=0) / len(task.clean)

    whole = None
    if x is not None and len(x) > task.micro_batch:
        with torch.no_grad():
            same = task.draws.ahead()
            whole = sum(predict(x[rows], same[rows])[1] for rows in batches(len(x), task.micro_batch))

    def erasing(x: Tensor, draws: Draws) -> Tensor:
        D, attention = predict(x, draws)
        e = energy(task, attention if whole is None else whole + attention - attention.detach(), settings)
        return D + settings.erasure_weight * (1 - e).square() * len(task.clean) / len(x)  # D counts as their mean

    return erasing


def protect(task: Task, settings: Settings) -> Tensor:
    timesteps = search_timesteps(task, settings.search, settings.step_levels)

    def attack(task: Task, x: Tensor) -> Tensor:
        for _ in range(settings.steps):
            t = task.draws.ahead().choices("timestep", timesteps, x).view(-1, 1, 1, 1)
            levels = settings.step_levels * (h(t, task.model.timesteps) if settings.step_schedule else 1)
            x = step_along(task, x, gradient(task, objective(task, settings, timesteps, x), x), levels)
        return x

    return alternate(task, settings, attack)
