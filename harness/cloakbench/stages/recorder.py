"""Turning what the stages made into records, and their failures into the cell's."""

import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pydantic import BaseModel

from cloakbench.catalog import METHODS, METRICS, PURIFIERS, Cell
from cloakbench.config.methods import base_of, on_dataset
from cloakbench.errors import DISK_FULL, OUT_OF_MEMORY, BrokenRun, is_disk_full, is_out_of_memory
from cloakbench.stages.plan import Plan, Subject
from cloakbench.stages.progress import Progress
from cloakbench.stages.worker import Output
from cloakbench.store.code import cell_code, versions
from cloakbench.store.records import OwnCode, Record, Records


class Timing(BaseModel):
    """One stage of one subject, computed in this run."""

    cell: Cell
    stage: str
    seconds: float


class Books(BaseModel):
    """What a case tells the controller, besides its records in the store."""

    timings: list[Timing] = []
    unsaved: list[Record] = []  # for lack of space
    disk_full: bool = False


def new_record(plan: Plan, cell: Cell, subject: Subject) -> Record:
    method_settings = on_dataset(plan.settings.method.get(cell.method, {}), cell.dataset)
    base, recipe = base_of(cell.method, method_settings), plan.settings.recipe(cell.adversary)
    roles = {"original": subject.originals, "reference": subject.references, "support": subject.support}
    return Record(
        setup=plan.setup,
        caveat=plan.settings.caveat,
        cohort=plan.datasets[cell.dataset].cohort,
        cell=cell,
        method_settings=method_settings,
        adversary_settings=recipe,
        subject=subject.name,
        stems=subject.stems,
        code=cell_code(base, bool(recipe.get("purifier"))),
        own={f"{part.kind} {part.name}": part for part in _own_code(base, recipe.get("purifier"), plan)},
        versions=versions(),
        images={role: digest for role, digest in roles.items() if digest},
        not_measured=plan.not_measured,
        note=plan.notes.get(subject.references),
    )


def _own_code(method: str, purifier: str | None, plan: Plan) -> Iterator[OwnCode]:
    if method in METHODS and (own := METHODS[method].own):
        yield OwnCode(kind="method", name=method, code=own.code, description=METHODS[method].description)
    if purifier and (own := PURIFIERS[purifier].own):
        yield OwnCode(kind="purifier", name=purifier, code=own.code)
    for name in plan.metrics:
        if (metric := METRICS[name]).own:
            looks = {key: getattr(metric, key) for key in ("kind", "description", "better", "decimals")}
            yield OwnCode(name=name, code=metric.own.code, **looks)


@dataclass
class OpenRecord:
    record: Record
    reused: set[str] = field(default_factory=set)  # stages that came from the cache, wholly or in part

    def add(self, output: Output) -> Output:
        self.record.images |= output.images
        self.record.perturbation = output.perturbation or self.record.perturbation
        self.record.training_set |= output.training_set
        self.record.scores |= output.scores
        self.record.halves |= output.halves
        self.record.seconds = dict(Counter(self.record.seconds) + Counter(output.seconds))
        self.reused.update(() if output.fresh else output.seconds)
        return output

    @property
    def computed(self) -> dict[str, float]:
        return {stage: seconds for stage, seconds in self.record.seconds.items() if stage not in self.reused}


class Recorder:
    """Keeps the books of one pytest case."""

    def __init__(self, plan: Plan, progress: Progress) -> None:
        self.plan, self.progress = plan, progress
        self.books = Books()
        self.records: list[Record] = []
        self._records = Records(plan.store, plan.setup)
        self._failures: dict[str, Exception] = {}

    @contextmanager
    def record(self, cell: Cell, subject: Subject) -> Iterator[OpenRecord]:
        """A subject's failure is recorded and held back, so that the others are still measured if they can be."""
        entry = OpenRecord(new_record(self.plan, cell, subject))
        self.progress.topic = f"{cell.id} {subject.name}"
        try:
            yield entry
        except Exception as error:
            entry.record.failure = _describe(error)
            self._hold(error)
        else:
            if entry.computed:
                self.progress.say(", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in entry.computed.items()))
            self.books.timings += [Timing(cell=cell, stage=stage, seconds=s) for stage, s in entry.computed.items()]
        self._save(entry.record)
        if self.books.disk_full:
            self.raise_failures()

    def _hold(self, error: Exception) -> None:
        self.progress.say(f"FAILED: {_describe(error)}")
        self._failures[f"{self.progress.topic}: {_describe(error)}"] = _without_locals(error)
        self.books.disk_full |= is_disk_full(error)

    def _save(self, record: Record) -> None:
        self.records.append(record)
        try:
            self._records.save(record)
        except OSError as error:
            self.books.unsaved.append(record)
            self._hold(error)

    def refuse_to_repeat(self, cell: Cell, subject: Subject) -> None:
        """Fail as another cell of this run did, instead of spending the same hours on the same failure."""
        earlier = self._records.find(new_record(self.plan, cell, subject), since=self.plan.started)
        if earlier and earlier.failure:
            raise BrokenRun(earlier.failure)

    def raise_failures(self) -> None:
        if self._failures:
            raise BrokenRun("\n".join(self._failures)) from next(iter(self._failures.values()))


def _describe(error: Exception) -> str:
    """For the record, which gets published: other errors' own texts may hold paths."""
    if isinstance(error, BrokenRun):
        return str(error)
    if is_out_of_memory(error):
        return OUT_OF_MEMORY
    if is_disk_full(error):
        return DISK_FULL
    return f"crashed ({type(error).__name__})"


def _without_locals(error: Exception) -> Exception:
    """A traceback would keep the failed subject's model in memory while the next one trains."""
    traceback.clear_frames(error.__traceback__)
    return error
