"""ASPL, Anti-DreamBooth's alternating method (Van Le et al. 2023, arXiv:2303.15433).

Each round looks ahead by training the surrogate on the clean support images, maximizes the denoising loss D under that
model and the instance prompt, undoes the look-ahead, and trains the surrogate on the images as they now are. The `full`
preset's 50 rounds of 3, 6 and 3 steps are the reference code's.

Departures, which the `paper` preset undoes: that code trains in pure bf16, where most updates are rounded away; its
gradient clipping has no effect; and every round starts at the first image, so that it trains on three images only.
"""

from collections.abc import Callable

from pydantic import StrictBool
from torch import Tensor

from cloakbench.config.schema import Steps
from cloakbench.protections.ascent import Objective, ascend
from cloakbench.protections.losses import denoising_loss
from cloakbench.protections.surrogate import Surrogate, WithSurrogate
from cloakbench.protections.task import Task
from cloakbench.protections.work import Work


class Settings(WithSurrogate):
    rounds: Steps
    restart_order: StrictBool

    def work(self, timesteps: int) -> Work:
        trainings = max(0, 2 * self.rounds - 1)
        return Work(self.rounds * self.steps, trainings, trainings * self.train.steps)


def objective(task: Task, settings: Settings) -> Objective:
    D = denoising_loss(task, task.prompts.instance_prompt)
    return lambda x, draws: D(task.model.encode(x), draws)


def protect(task: Task, settings: Settings) -> Tensor:
    return alternate(task, settings, lambda attack, x: ascend(attack, objective(attack, settings), x, settings))


def alternate(task: Task, settings: Settings, attack: Callable[[Task, Tensor], Tensor]) -> Tensor:
    """`attack` takes a round's sign steps, on the task of attacking the surrogate as it then is."""
    surrogate, count = Surrogate(task, settings.train), task.counter("round")
    support, x = surrogate.encode_support(), task.clean
    for done in range(settings.rounds):
        turn = 0 if settings.restart_order else done * settings.train.steps
        before = surrogate.state()
        surrogate.train(support, turn=turn)
        x = attack(surrogate.as_task(), x)
        if done + 1 < settings.rounds:  # nothing would attack the last round's
            surrogate.restore(before)
            surrogate.train(x, turn=turn)
        count(done + 1, settings.rounds)
    return x
