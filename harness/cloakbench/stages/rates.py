"""How long each kind of step takes here, from a few of them on a real subject."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from cloakbench.catalog import PLAIN
from cloakbench.config.prompts import VictimPrompts
from cloakbench.config.schema import Precision, Tuning
from cloakbench.diffusion.device import synchronize
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.pixels import to_tensor
from cloakbench.diffusion.sample import sample
from cloakbench.errors import BrokenRun
from cloakbench.personalize.dreambooth import dreambooth, encode_all
from cloakbench.personalize.trainers import prepare
from cloakbench.protections.ascent import sign_step
from cloakbench.protections.surrogate import Surrogate
from cloakbench.stages.method import ConfiguredMethod
from cloakbench.stages.plan import Subject
from cloakbench.stages.scorer import Scorer
from cloakbench.stages.surrogate import protect_subject
from cloakbench.stages.trainer import Trainer
from cloakbench.stages.worker import Worker

FEW_STEPS, MORE_STEPS = 2, 6


class Rates:
    """All in seconds."""

    def __init__(self, worker: Worker, subject: Subject) -> None:
        self.worker, self.subject, self.settings = worker, subject, worker.plan.settings
        self.pixels = worker.cache.get(subject.originals)
        self.prompts = self.settings.dataset[subject.dataset]
        self._scorer = Scorer(worker)
        self._training, self._sampling = cache(self._time_training), cache(self._time_sampling)

    def protection(self, name: str, budget: int, budgets: int) -> float:
        """Of one subject at one of that many budgets."""
        method = ConfiguredMethod(name, self.subject.dataset, self.settings)
        if method.entry.own:  # its loop is not known, so it is run; the result stays in the cache
            return protect_subject(self.worker, method, self.subject, budget).seconds.get("protect", 0)
        settings, images = method.settings, {str(index): image for index, image in enumerate(self.pixels)}
        task = method.task(self.subject.name, images, 8, self.worker.model, scratch=Path())
        task, work = replace(task, model=task.model.at(settings.precision)), settings.work(task.model.timesteps)
        if work.trainings:  # for the peak of memory, which a surrogate and its saved state add to
            surrogate = Surrogate(replace(task, class_images=task.model.encode(task.clean[:1])), settings.train)
            task, _state = surrogate.as_task(), surrogate.state()
        objective = method.entry.load().objective(task, settings)
        seconds = work.sign_steps * self._seconds(lambda: sign_step(task, objective, task.clean, 1))
        if work.trainings:
            train = Tuning(**settings.train.model_dump(exclude={"precision"}) | {"steps": 0})
            start, step = self._training(PLAIN, train, settings.train.precision, None)
            sharing = budgets if method.entry.shares_training else 1
            seconds += (work.trainings * start + work.training_steps * step) / sharing
        return seconds

    def purifying(self, adversary: str) -> float:
        trainer = Trainer(self.worker, adversary)
        table, purify = trainer.adversary.purify, partial(trainer.purified, self.subject, self.pixels)
        if trainer.adversary.purifier != "impress":
            return self._seconds(partial(purify, table))
        start, step = self._line(lambda steps: purify(table | {"steps": steps}))
        return start + table["steps"] * step

    def fine_tuning(self, name: str) -> float:
        adversary = self.settings.adversary[name]
        own_model = name if adversary.victim else None
        start, step = self._training(adversary.trainer, adversary.train, self.settings.precision, own_model)
        return start + adversary.train.steps * step

    def sampling(self, images: int, steps: int, guidance: float, precision: Precision) -> float:
        batch = min(images, self.settings.micro_batch)
        start, step = self._sampling(batch, guidance, precision)
        return images / batch * (start + steps * step)

    def scoring(self, metric: str, images: int) -> float:
        """Of `images` pictures. Metrics that share a network are timed in the run's order, so only the first pays."""
        datasets = (d for name, d in self.worker.plan.datasets.items() if metric in self.settings.metrics_of(name))
        subject = next(subject for dataset in datasets for subject in dataset.subjects)
        measure, pixels = self._scorer.measure(metric, subject), self.worker.cache.get(subject.originals)
        # Pictures that no network has seen, of the right size. The references are new for every subject, too.
        tested = np.stack([np.roll(pixels[k % len(pixels)], k + 1, axis=0) for k in range(images)])
        against = self.worker.cache.get(subject.references)
        return self._once(lambda: measure(tested, against))

    def _time_training(self, trainer: str, train: Tuning, precision: Precision, of: str | None) -> tuple[float, float]:
        """On the model `of` an adversary, or else on the surrogate."""
        base, micro_batch = self.worker.victim(of or PLAIN).load_model().at(precision), self.settings.micro_batch
        usual = VictimPrompts.of(self.settings.adversary[PLAIN], self.prompts)
        model, learned, prompts = prepare(trainer, base, usual, train, self._draws())

        def run(steps: int) -> None:
            images = encode_all(model, to_tensor(self.pixels), micro_batch)
            short = train.model_copy(update={"steps": steps})
            dreambooth(model, images, images, prompts, short, self._draws(), learned=learned, micro_batch=micro_batch)

        return self._line(run)

    def _time_sampling(self, batch: int, guidance: float, precision: Precision) -> tuple[float, float]:
        def run(steps: int) -> None:
            model, draws = self.worker.model.at(precision), self._draws().of(range(batch))
            options = {"size": self.settings.size, "steps": steps, "micro_batch": batch}
            with suppress(BrokenRun):  # so few steps may leave a picture flat
                sample(model, self.prompts.instance_prompt, draws, guidance=guidance, **options)  # type: ignore[arg-type]

        return self._line(run)

    def _line(self, run: Callable[[int], object]) -> tuple[float, float]:
        """The time to start, and the time per step."""
        few, more = (self._seconds(partial(run, steps)) for steps in (FEW_STEPS, MORE_STEPS))
        step = max(more - few, 0.25 * more) / (MORE_STEPS - FEW_STEPS)  # a hiccup must not make steps free
        return max(0, more - MORE_STEPS * step), step

    def _seconds(self, action: Callable[[], object]) -> float:
        """The first call warms up. Quick ones are repeated, as they are noisier."""
        repeats = 3 if self._once(action) < 1 else 1
        return float(np.median([self._once(action) for _ in range(repeats)]))

    def _once(self, action: Callable[[], object]) -> float:
        start = time.perf_counter()
        action()
        synchronize(self.worker.device)
        return time.perf_counter() - start

    def _draws(self) -> Draws:
        return Draws(0, "", "", "estimate")
