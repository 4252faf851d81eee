"""MetaCloak (Liu et al. 2024, arXiv:2311.13127), as its code was released: without the paper's meta-gradient.

One fine-tuning on the clean images leaves a pool of snapshots. Each pass visits them in turn. A visit alternates sign
steps that maximize the denoising loss D(τ(x)), for a random blur and flip τ, with training that snapshot on the images
as they now are. The `full` preset's counts are the study's: 4 passes × 6 snapshots × 100 rounds of 6 and 2 steps.

Departures, which the `paper` preset undoes: the released code feeds the VAE the instance images in 0..255 when it
trains, and has ASPL's three defects. The study's fork also blends each round's images and weights with the last's.
"""

from dataclasses import replace
from functools import partial
from typing import Self

import torch
from pydantic import StrictBool, model_validator
from torch import Tensor

from cloakbench.config.schema import Count, Share, Steps
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.pixels import LEVEL
from cloakbench.protections.ascent import Objective, sign_step
from cloakbench.protections.losses import Loss, denoising_loss
from cloakbench.protections.surrogate import Surrogate, WithSurrogate
from cloakbench.protections.task import Task
from cloakbench.protections.transform import random_blur_and_flip
from cloakbench.protections.work import Work


class Settings(WithSurrogate):
    pool_steps: Steps
    snapshot_every: Count
    passes: Steps
    rounds: Steps  # per visit
    restart_order: StrictBool
    blend: Share  # of the images and the weights that a round keeps from before it
    raw_pixels: StrictBool

    @model_validator(mode="after")
    def _repairs_both_or_neither(self) -> Self:
        if self.raw_pixels and self.train.precision != "pure-bf16":
            raise ValueError(
                "raw_pixels would wreck a surrogate that really learns; it needs train.precision = pure-bf16"
            )
        return self

    def work(self, timesteps: int) -> Work:
        snapshots = 1 + self.pool_steps // self.snapshot_every
        rounds = self.passes * snapshots * self.rounds
        trainings = self.passes * snapshots * max(0, self.rounds - 1)
        return Work(rounds * self.steps, 1 + trainings, self.pool_steps + trainings * self.train.steps, snapshots)


def objective(task: Task, settings: Settings) -> Objective:
    return through_transform(task, denoising_loss(task, task.prompts.instance_prompt))


def through_transform(task: Task, D: Loss) -> Objective:
    """With one new τ, for all images."""
    tau = random_blur_and_flip(task.clean, task.draws.common("transform"))
    return lambda x, draws: D(task.model.encode(tau(x)), draws)


def protect(task: Task, settings: Settings) -> Tensor:
    x, visits, count = task.clean, train_pool(task, settings) * settings.passes, task.counter("visit")
    for number, snapshot in enumerate(visits):
        # A visit has draws of its own and depends on the last only through x, so an interrupted run can resume here.
        own = replace(task, draws=task.draws.within(f"visit {number}"))
        x = task.scratch.remember(f"visit {number}", partial(visit, own, settings, number, snapshot, x)).to(x.device)
        count(number + 1, len(visits))
    return x


def train_pool(task: Task, settings: Settings) -> list[str]:
    """The names of the snapshots: the base model, and the model just before every `snapshot_every`th update."""
    updates = [max(0, step - 1) for step in range(0, settings.pool_steps + 1, settings.snapshot_every)]
    names = [f"snapshot {done}" for done in updates]
    if not all(name in task.scratch.snapshots for name in names):
        surrogate = Surrogate(task, settings.train.model_copy(update={"steps": updates[-1]}))

        def snapshot(done: int) -> None:
            if done in updates:
                task.scratch.snapshots.save(f"snapshot {done}", surrogate.state())

        snapshot(0)
        surrogate.train(instances(task.clean, task.draws, settings), turn=0, on_step=snapshot)
    return names


def visit(task: Task, settings: Settings, number: int, snapshot: str, x: Tensor) -> Tensor:
    surrogate, count = Surrogate(task, settings.train), task.counter(f"visit {number + 1}, round")
    surrogate.restore(task.scratch.snapshots.load(snapshot))
    for done in range(settings.rounds):
        attack, before = surrogate.as_task(), x
        D = denoising_loss(attack, task.prompts.instance_prompt)
        for _ in range(settings.steps):
            x = sign_step(attack, through_transform(attack, D), x, settings.step_levels)
        x = x.lerp(before, settings.blend)
        if done + 1 == settings.rounds:  # the surrogate is dropped, so training it once more would be for nothing
            break

        weights = surrogate.state() if settings.blend else None
        turn = 0 if settings.restart_order else (number * settings.rounds + done) * settings.train.steps
        surrogate.train(instances(x, task.draws, settings), turn=turn)
        if weights:
            surrogate.blend(weights, settings.blend)
        count(done + 1, settings.rounds)
    return x


def instances(x: Tensor, draws: Draws, settings: Settings) -> Tensor:
    """The images to train on, in a new order."""
    x = x[torch.randperm(len(x), generator=draws.common("order")).tolist()]
    return (x + 1) / LEVEL if settings.raw_pixels else x
