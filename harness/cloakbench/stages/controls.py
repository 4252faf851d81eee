"""The `clean` and `untuned` rows, which every cell of a dataset needs and only one should make."""

from contextlib import suppress

from filelock import Timeout

from cloakbench.catalog import Cell
from cloakbench.stages.plan import Subject
from cloakbench.stages.recorder import Recorder
from cloakbench.stages.scorer import Scorer
from cloakbench.stages.trainer import Trainer
from cloakbench.store.files import key_of


class Controls:
    def __init__(self, trainer: Trainer | None, scorer: Scorer, recorder: Recorder) -> None:
        self.trainer, self.scorer, self.recorder = trainer, scorer, recorder
        self._done: set[tuple[str, str]] = set()

    def measure(self, subjects: list[Subject], *, wait: bool) -> None:
        """Without `wait`, pass over any that another worker is making."""
        if self.trainer is None:
            return
        for subject in subjects:
            for name, generate in (("clean", self.trainer.clean), ("untuned", self.trainer.untuned)):
                if (name, subject.name) in self._done:
                    continue
                cell = Cell(name, subject.dataset, adversary=self.trainer.name)
                lock = self.scorer.cache.lock(key_of(cell.id, subject.model_dump(), self.recorder.plan.setup))
                with suppress(Timeout), lock.acquire(blocking=wait):
                    with self.recorder.record(cell, subject) as record:
                        self.recorder.refuse_to_repeat(cell, subject)
                        generated = record.add(generate(subject))
                        record.add(self.scorer.generation(generated, subject))
                        if name == "clean":
                            record.add(self.scorer.training_set(subject))
                    self._done.add((name, subject.name))
