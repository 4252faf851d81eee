"""SimAC (Wang et al. 2024, arXiv:2312.07865): ASPL, attacking only at timesteps where the gradient is large.

A greedy search on the base model first gives each image its own set of timesteps. The attack then maximizes the
denoising loss D + w·F at those, while training still draws from all. The `full` preset's counts are the reference
code's, and so is the search's bound of half the budget.

The released code adds the feature loss F as a detached number, so it has no effect: w is 0 in every preset, and the
variant `simfeat` has w = 1. Departures: F is measured from the clean image, not from the round's first, and a search
that reaches its cap returns what is left. Otherwise as ASPL.
"""

from dataclasses import replace

from torch import Tensor

from cloakbench.config.schema import NonNegative
from cloakbench.diffusion.model import Timesteps
from cloakbench.protections import aspl
from cloakbench.protections.ascent import Objective, ascend
from cloakbench.protections.losses import denoising_and_feature_loss, denoising_loss
from cloakbench.protections.task import Task
from cloakbench.protections.timesteps import Search, search_timesteps
from cloakbench.protections.work import Work


class Settings(aspl.Settings):
    search: Search
    feature_weight: NonNegative

    def work(self, timesteps: int) -> Work:
        work = super().work(timesteps)
        return replace(work, sign_steps=work.sign_steps + self.search.sign_steps(timesteps))


def objective(task: Task, settings: Settings, timesteps: Timesteps | None = None) -> Objective:
    prompt = task.prompts.instance_prompt
    if settings.feature_weight:
        loss = denoising_and_feature_loss(task, prompt, timesteps, settings.feature_weight)
    else:
        loss = denoising_loss(task, prompt, timesteps)
    return lambda x, draws: loss(task.model.encode(x), draws)


def protect(task: Task, settings: Settings) -> Tensor:
    timesteps = search_timesteps(task, settings.search, settings.step_levels)
    return aspl.alternate(task, settings, lambda on, x: ascend(on, objective(on, settings, timesteps), x, settings))
