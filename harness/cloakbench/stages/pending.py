"""Which of a run's work is not in the store yet, found by running its stages against a cache that never computes."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from cloakbench.catalog import Cell
from cloakbench.stages.plan import Plan, Subject
from cloakbench.stages.progress import Progress
from cloakbench.stages.scorer import Scorer
from cloakbench.stages.surrogate import Surrogate
from cloakbench.stages.trainer import Trainer
from cloakbench.stages.worker import Output, Worker
from cloakbench.store.cache import Cache, Entry


class _NotStored(Exception):
    pass


class _StoredOnly(Cache):
    def once(
        self, stage: str, code: str, inputs: object, compute: Callable[[], Entry], lock: str | None = None
    ) -> Entry:
        if stage == "hash":
            return super().once(stage, code, inputs, compute)
        if entry := self.stored(stage, code, inputs):
            return entry
        raise _NotStored


@dataclass
class Pending:
    """How many subjects of each cell and control still need each step."""

    protect: Counter[Cell] = field(default_factory=Counter)
    train: Counter[Cell] = field(default_factory=Counter)
    sample: Counter[Cell] = field(default_factory=Counter)
    score: Counter[tuple[Cell, str]] = field(default_factory=Counter)  # by metric


def find_pending(plan: Plan, cells: list[Cell]) -> Pending:
    worker = Worker(plan, Progress(print), plan.device)
    worker.cache = _StoredOnly(plan.store)
    surrogate, trainer, scorer, pending = Surrogate(worker), Trainer(worker), Scorer(worker), Pending()

    def score(cell: Cell, subject: Subject, output: Output | None, role: str) -> None:
        for metric in scorer.metrics(subject, generation=role == "generated"):
            pending.score[cell, metric] += not (
                output and _stored(partial(scorer.entry, metric, output.images[role], subject))
            )

    def generate(cell: Cell, subject: Subject, generated: Output | None) -> None:
        pending.train[cell] += not generated and cell.method != "untuned"
        pending.sample[cell] += not generated
        score(cell, subject, generated, "generated")

    fine_tunes = plan.settings.until != "protect"
    for cell in cells:
        for subject in plan.datasets[cell.dataset].subjects:
            protected = _stored(partial(surrogate.protect, subject, cell.method, cell.budget))
            pending.protect[cell] += not protected
            score(cell, subject, protected, "protected")
            if fine_tunes:
                generate(cell, subject, protected and _stored(partial(trainer.personalize, subject, protected)))
    for name, dataset in plan.datasets.items() if fine_tunes else ():
        for subject in dataset.subjects:
            generate(Cell("clean", name), subject, _stored(partial(trainer.clean, subject)))
            generate(Cell("untuned", name), subject, _stored(partial(trainer.untuned, subject)))
    return Pending(+pending.protect, +pending.train, +pending.sample, +pending.score)


def _stored(stage: Callable[[], Any]) -> Any:
    with suppress(_NotStored):
        return stage()
    return None
