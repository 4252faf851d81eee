"""Turning what the stages made into records, and their failures into the cell's."""

import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pydantic import BaseModel

from cloakbench.catalog import Cell
from cloakbench.config.methods import base_of
from cloakbench.errors import BrokenRun
from cloakbench.stages.plan import Plan, Subject
from cloakbench.stages.progress import Progress
from cloakbench.stages.worker import Output
from cloakbench.store.code import cell_code, versions
from cloakbench.store.records import Record, Records


class Timing(BaseModel):
    """One stage of one subject, computed in this run."""

    cell: Cell
    stage: str
    seconds: float


def new_record(plan: Plan, cell: Cell, subject: Subject) -> Record:
    method_settings = plan.settings.method.get(cell.method, {})
    return Record(
        setup=plan.setup,
        cohort=plan.datasets[cell.dataset].cohort,
        cell=cell,
        method_settings=method_settings,
        subject=subject.name,
        code=cell_code(base_of(cell.method, method_settings)),
        versions=versions(),
        images={"original": subject.originals, "reference": subject.references},
        not_measured=plan.not_measured,
        note=plan.notes.get(subject.references),
    )


@dataclass
class OpenRecord:
    record: Record
    reused: set[str] = field(default_factory=set)  # stages that came from the cache, wholly or in part

    def add(self, output: Output) -> Output:
        self.record.images |= output.images
        self.record.scores |= output.scores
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
        self.timings: list[Timing] = []
        self._records = Records(plan.store, plan.setup)
        self._failures: dict[str, Exception] = {}

    @contextmanager
    def record(self, cell: Cell, subject: Subject) -> Iterator[OpenRecord]:
        """A subject's failure is recorded and held back, so that the other subjects are still measured."""
        entry = OpenRecord(new_record(self.plan, cell, subject))
        self.progress.topic = f"{cell.id} {subject.name}"
        try:
            yield entry
        except Exception as error:
            entry.record.failure = _describe(error)
            self.progress.say(f"FAILED: {entry.record.failure}")
            self._failures[f"{self.progress.topic}: {entry.record.failure}"] = _without_locals(error)
        else:
            if entry.computed:
                self.progress.say(", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in entry.computed.items()))
            self.timings += [Timing(cell=cell, stage=stage, seconds=s) for stage, s in entry.computed.items()]
        self._records.save(entry.record)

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
    if isinstance(error, MemoryError) or "out of memory" in str(error):
        return "out of memory; lower the setting micro_batch, or use fewer workers"
    return f"crashed ({type(error).__name__})"


def _without_locals(error: Exception) -> Exception:
    """A traceback would keep the failed subject's model in memory while the next one trains."""
    traceback.clear_frames(error.__traceback__)
    return error
