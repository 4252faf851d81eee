"""ACE (Zheng et al. 2025, arXiv:2310.04687), the method of Mist v2: make the model err in one fixed pattern.

Minimizes mean (ε̂ − z_y)² + w·mean (z − z_y)², where z is the posterior's mean and z_y one sample of the target's
latent. Rounds of sign steps alternate with LoRA steps on the images as they then are. The `full` preset's 5 rounds of
30 and 10 steps are the reference code's. ACE has w = 0, and the variant `aceplus` has w = 100.

Departures: the target is our own drawing, and the prompts are the dataset's. ACE+ has the paper's form: the released
code pushes z away from z_y, and has another first term.
"""

from torch import Tensor

from cloakbench.api import (
    ATTENTION,
    GEGLU,
    Count,
    Draws,
    NonNegative,
    Objective,
    Positive,
    Posterior,
    Steps,
    Surrogate,
    Task,
    WithSurrogate,
    Work,
    add_lora,
    ascend,
    mean_square,
    target_posterior,
)


class Settings(WithSurrogate):
    rounds: Steps
    rank: Count
    latent_weight: NonNegative
    target_zoom: Positive

    def work(self, timesteps: int) -> Work:
        trainings = max(0, self.rounds - 1)
        return Work(self.rounds * self.steps, trainings, trainings * self.train.steps)


def target_latent(task: Task, settings: Settings) -> Tensor:
    """The same at every call."""
    return target_posterior(task, settings.target_zoom).sample(task.draws.within("target").of(["target"]), "latent")


def objective(task: Task, settings: Settings) -> Objective:
    model, z_y, text = task.model, target_latent(task, settings), task.model.embed([task.prompts.instance_prompt])

    def nearness(x: Tensor, draws: Draws) -> Tensor:
        z = model.encode(x).mean
        noised = model.add_noise(Posterior(z, 0 * z), draws)
        predicted_noise = model.noise_error(noised, text) + noised.noise
        return -mean_square(predicted_noise - z_y) - settings.latent_weight * mean_square(z - z_y)

    return nearness


def protect(task: Task, settings: Settings) -> Tensor:
    surrogate, x = Surrogate(task, settings.train), task.clean
    lora = add_lora(surrogate.model, settings.rank, task.draws, ATTENTION + GEGLU)
    for done in range(settings.rounds):
        if done:  # after the last attack, training would be for nothing
            surrogate.train(x, learned=lora)
        attack = surrogate.as_task()
        x = ascend(attack, objective(attack, settings), x, settings)
    return x
