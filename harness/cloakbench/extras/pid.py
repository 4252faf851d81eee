"""PID (Li et al. 2024, arXiv:2406.15305): move the whole posterior, whatever the prompt.

Maximizes mean (μ(x) − μ(x⁰))² + mean (log σ²(x) − log σ²(x⁰))² on the VAE's unscaled posterior. The gradient is zero
at x⁰, so the start is random. The `full` preset's 1,000 steps of 1 level in fp32 are the reference code's.

Departures: that code truncates to 8 bits, and last saves at step 975.
"""

from torch import Tensor

from cloakbench.api import Ascent, Draws, Objective, Posterior, Task, ascend, mean_square, random_start


class Settings(Ascent):
    pass


def terms(task: Task, moved: Posterior, clean: Posterior) -> tuple[Tensor, Tensor]:
    """Of the mean, and of the log variance."""
    return mean_square((moved.mean - clean.mean) / task.model.latent_scale), mean_square(
        2 * (moved.std / clean.std).log()
    )


def objective(task: Task, settings: Settings) -> Objective:
    clean = {image: task.model.encode(x[None]) for image, x in zip(task.draws.images, task.clean, strict=True)}

    def distance(x: Tensor, draws: Draws) -> Tensor:
        of_mean, of_variance = terms(task, task.model.encode(x), Posterior.join([clean[i] for i in draws.images]))
        return of_mean + of_variance

    return distance


def protect(task: Task, settings: Settings) -> Tensor:
    return ascend(task, objective(task, settings), random_start(task), settings)
