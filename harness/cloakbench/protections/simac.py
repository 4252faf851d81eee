"""SimAC (Wang et al. 2024, arXiv:2312.07865): ASPL, attacking only at timesteps where the gradient is large.

A greedy search on the base model first gives each image its own set of timesteps. The attack then maximizes D + w·F
at those, while training still draws from all. The `full` preset's counts are the reference code's, and so is the
search's bound of half the budget.

The released code adds the feature loss F as a detached number, so it has no effect: w is 0 in every preset, and the
variant `simfeat` has w = 1. Departures: F is measured from the clean image, not from the round's first, and a search
that reaches its cap returns what is left. Otherwise as ASPL.
"""

from dataclasses import replace
from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor

from cloakbench.config.schema import Count, NonNegative, Section, Share, Steps
from cloakbench.diffusion.model import Timesteps
from cloakbench.protections import aspl
from cloakbench.protections.ascent import Objective, gradient, sign_step
from cloakbench.protections.losses import denoising_and_feature_loss, denoising_loss
from cloakbench.protections.task import Task
from cloakbench.protections.work import Work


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


class Settings(aspl.Settings):
    search: Search
    feature_weight: NonNegative

    def work(self, timesteps: int) -> Work:
        rules, work = self.search, super().work(timesteps)
        iterations = min(rules.iterations, 1.4 * max(0, timesteps - rules.keep) / rules.window)  # windows overlap
        return replace(work, sign_steps=work.sign_steps + iterations * (rules.probes + 1))


def objective(task: Task, settings: Settings, timesteps: Timesteps | None = None) -> Objective:
    prompt = task.prompts.instance_prompt
    if settings.feature_weight:
        loss = denoising_and_feature_loss(task, prompt, timesteps, settings.feature_weight)
    else:
        loss = denoising_loss(task, prompt, timesteps)
    return lambda x, draws: loss(task.model.encode(x), draws)


def protect(task: Task, settings: Settings) -> Tensor:
    timesteps = {image: search(task, row, settings) for row, image in enumerate(task.draws.images)}
    return aspl.alternate(task, settings, lambda attack: objective(attack, settings, timesteps))


def search(task: Task, row: int, settings: Settings) -> list[int]:
    """One image's timesteps: remove those around the weakest probe, and step a scratch image along the strongest."""
    rules, plain, count = settings.search, settings.model_copy(update={"feature_weight": 0}), task.counter("search")
    image, u = task.draws.images[row], task.clean[row, None]
    scratch = replace(
        task, clean=u, budget=task.budget * rules.budget_share, draws=task.draws.within("search").of([image])
    )
    probes = replace(scratch, draws=scratch.draws.of(f"{image} probe {k}" for k in range(rules.probes)))

    remaining = list(range(task.model.timesteps))
    for done in range(rules.iterations):
        if len(remaining) <= rules.keep:
            break
        tried = probes.draws.choices("probe", dict.fromkeys(probes.draws.images, remaining), u).tolist()
        at_each = objective(probes, plain, {probe: [t] for probe, t in zip(probes.draws.images, tried, strict=True)})
        scores = gradient(probes, at_each, torch.cat([u] * rules.probes)).abs().sum(dim=(1, 2, 3))
        worst, best = tried[scores.argmin()], tried[scores.argmax()]
        start = max(0, min(worst - rules.window // 2, task.model.timesteps - rules.window))
        remaining = [t for t in remaining if not start <= t < start + rules.window]
        u = sign_step(scratch, objective(scratch, plain, {image: [best]}), u, settings.step_levels)
        count(done + 1, rules.iterations)
    return remaining
