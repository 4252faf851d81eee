"""SimAC's greedy search for the timesteps at which an image's gradient is large."""

from dataclasses import replace
from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor

from cloakbench.config.schema import Count, Section, Share, Steps
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.model import Posterior, Timesteps
from cloakbench.errors import BrokenRun
from cloakbench.protections.ascent import NOT_FINITE, differentiate, gradient, step_along
from cloakbench.protections.task import Task


class Search(Section):
    iterations: Steps  # at most
    probes: Count  # timesteps tried per iteration
    window: Count  # timesteps removed around the worst probe
    keep: Count  # it ends when no more are left
    budget_share: Share

    @model_validator(mode="after")
    def _leaves_some(self) -> Self:
        if self.window > self.keep:
            raise ValueError("a window larger than keep could remove every timestep")
        return self

    def sign_steps(self, timesteps: int) -> float:
        """About as much work as the search."""
        iterations = min(self.iterations, 1.4 * max(0, timesteps - self.keep) / self.window)  # windows overlap
        return iterations * (self.probes + 1)


def search_timesteps(task: Task, rules: Search, step_levels: float) -> Timesteps:
    return {image: search(task, row, rules, step_levels) for row, image in enumerate(task.draws.images)}


def search(task: Task, row: int, rules: Search, step_levels: float) -> list[int]:
    """One image's timesteps: remove those around the weakest probe, and step a scratch image along the strongest."""
    text, count = task.model.embed([task.prompts.instance_prompt]), task.counter("search")
    image, u = task.draws.images[row], task.clean[row, None]
    scratch = replace(
        task, clean=u, budget=task.budget * rules.budget_share, draws=task.draws.within("search").of([image])
    )
    probes = scratch.draws.of(f"{image} probe {k}" for k in range(rules.probes))

    remaining = list(range(task.model.timesteps))
    for done in range(rules.iterations):
        if len(remaining) <= rules.keep:
            break
        tried = probes.choices("probe", dict.fromkeys(probes.images, remaining), u).tolist()
        gradients = Gradients(scratch, u, text)
        scores = gradients.at(tried, probes).abs().sum(dim=(1, 2, 3))
        if not scores.isfinite().all():
            raise BrokenRun(NOT_FINITE)
        worst, best = tried[scores.argmin()], tried[scores.argmax()]
        start = max(0, min(worst - rules.window // 2, task.model.timesteps - rules.window))
        remaining = [t for t in remaining if not start <= t < start + rules.window]
        u = step_along(scratch, u, gradients.at([best], scratch.draws), step_levels)
        count(done + 1, rules.iterations)
    return remaining


class Gradients:
    """Of D for one image, at any number of timesteps, from one pass through the encoder."""

    @torch.enable_grad()
    def __init__(self, task: Task, image: Tensor, text: Tensor) -> None:
        self._task, self._image, self._text = task, image.detach().requires_grad_(), text
        posterior = task.model.encode(self._image)
        self._moments = torch.cat([posterior.mean, posterior.std], dim=1)

    @torch.enable_grad()
    def at(self, timesteps: list[int], draws: Draws) -> Tensor:
        model, fixed = self._task.model, {row: [t] for row, t in zip(draws.images, timesteps, strict=True)}

        def loss(moments: Tensor, draws: Draws) -> Tensor:
            return model.denoising_loss(Posterior(*moments.chunk(2, dim=1)), self._text, draws, fixed)

        slopes = gradient(replace(self._task, draws=draws), loss, self._moments.expand(len(timesteps), -1, -1, -1))
        linear = ((slope * self._moments).sum() for slope in slopes)
        return torch.cat([differentiate(value, self._image, model.precision, 1, again=True) for value in linear])
