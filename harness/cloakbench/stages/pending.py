"""Which of a run's work is not in the store yet, found by running its stages against a cache that never computes."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from cloakbench.catalog import CONTROLS, PLAIN, Cell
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
    purify: Counter[Cell] = field(default_factory=Counter)
    train: Counter[Cell] = field(default_factory=Counter)
    sample: Counter[Cell] = field(default_factory=Counter)
    score: Counter[tuple[Cell, str]] = field(default_factory=Counter)  # by metric


def find_pending(plan: Plan, cells: list[Cell]) -> Pending:
    worker = Worker(plan, Progress(print), plan.device)
    worker.cache = _StoredOnly(plan.store)
    surrogate, scorer, pending = Surrogate(worker), Scorer(worker), Pending()

    def score(cell: Cell, subject: Subject, output: Output | None, role: str) -> None:
        for metric in scorer.metrics(subject, generation=role == "generated"):
            pending.score[cell, metric] += not (
                output and _stored(partial(scorer.entry, metric, output.images[role], subject))
            )

    def misuse(cell: Cell, subject: Subject, protected: Output | None) -> None:
        trainer = Trainer(worker, cell.adversary)
        if cell.method == "untuned":
            generated = _stored(partial(trainer.untuned, subject))
        else:
            purified = protected and _stored(partial(trainer.purify, subject, protected))
            generated = purified and _stored(partial(trainer.personalize, subject, purified))
            pending.purify[cell] += bool(trainer.adversary.purifier and not purified)
            pending.train[cell] += not generated
        pending.sample[cell] += not generated
        score(cell, subject, generated, "generated")

    fine_tunes, seen = plan.settings.until != "protect", set()
    for cell in cells:
        is_first = (unit := replace(cell, adversary=PLAIN)) not in seen  # every adversary gets the same images
        seen.add(unit)
        for subject in plan.datasets[cell.dataset].subjects:
            protected = _stored(partial(surrogate.protect, subject, cell.method, cell.budget))
            if is_first:
                pending.protect[cell] += not protected
                score(cell, subject, protected, "protected")
            if fine_tunes:
                misuse(cell, subject, protected)
    controls = {Cell(name, cell.dataset, adversary=cell.adversary) for cell in cells for name in CONTROLS}
    for cell in sorted(controls) if fine_tunes else ():
        for subject in plan.datasets[cell.dataset].subjects:
            misuse(cell, subject, Output({}, fresh=False, images={"protected": subject.originals}))
    return Pending(+pending.protect, +pending.purify, +pending.train, +pending.sample, +pending.score)


def _stored(stage: Callable[[], Any]) -> Any:
    with suppress(_NotStored):
        return stage()
    return None
