"""FSGM, the study's name for Anti-DreamBooth's FSMG (Van Le et al. 2023, arXiv:2303.15433).

Fine-tunes a surrogate on the clean support images, freezes it, and from the clean image maximizes the denoising loss D
under it and the instance prompt. The `full` preset's 1,000 training steps and 100 sign steps of 0.6375 levels are the
reference code's.
"""

from dataclasses import replace

from torch import Tensor

from cloakbench.diffusion.model import Model
from cloakbench.protections.ascent import Objective, ascend
from cloakbench.protections.losses import denoising_loss
from cloakbench.protections.surrogate import Surrogate, WithSurrogate
from cloakbench.protections.task import Task
from cloakbench.protections.work import Work


class Settings(WithSurrogate):
    def work(self, timesteps: int) -> Work:
        return Work(self.steps, trainings=1, training_steps=self.train.steps)


def objective(task: Task, settings: Settings) -> Objective:
    D = denoising_loss(task, task.prompts.instance_prompt)
    return lambda x, draws: D(task.model.encode(x), draws)


def protect(task: Task, settings: Settings) -> Tensor:
    def train() -> Model:
        surrogate = Surrogate(task, settings.train)
        surrogate.train(surrogate.encode_support())
        return surrogate.as_task().model

    attack = replace(task, model=task.for_all_budgets.once(train))
    return ascend(attack, objective(attack, settings), task.clean, settings)
