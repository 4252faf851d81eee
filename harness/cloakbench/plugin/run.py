"""One benchmark run, as the controller sees it: collect the results, and report however it ends."""

import time
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

import pytest

from cloakbench.analysis.baseline_files import BaselineFiles, Outcome
from cloakbench.analysis.labels import some
from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.catalog import Cell
from cloakbench.config.options import Options
from cloakbench.errors import DISK_FULL, first_line
from cloakbench.plugin.live import LiveOutput
from cloakbench.plugin.state import BOOKS_PROPERTY, PLAN_FILE, PROGRESS_FILE, RUN_FOLDER
from cloakbench.plugin.timings import publish_timings
from cloakbench.report.write import Report
from cloakbench.stages.plan import Plan
from cloakbench.stages.recorder import Books, new_record
from cloakbench.stages.start import board_of
from cloakbench.store.files import write_atomically
from cloakbench.store.records import Record, Records

INTERIM_SECONDS = 60
RESERVE_BYTES = 16 << 20  # the pages and exports of the whole study take a few MB
WORKER_DIED = "the worker process died; if the system killed it for lack of memory, use fewer workers"


class Run:
    def __init__(
        self,
        config: pytest.Config,
        selected: dict[str, Cell],
        plan: Plan,
        baselines: BaselineFiles,
        borrowed: list[Record],
        report_dir: Path,
        live: LiveOutput,
    ) -> None:
        self.config, self.selected, self.plan, self.baselines = config, selected, plan, baselines
        self.report_dir, self.live, self.folder = report_dir, live, config.stash[RUN_FOLDER]
        self.borrowed = borrowed
        self.records = Records(plan.store, plan.setup)
        self.passed: dict[str, bool] = {}  # by node id, once a cell has reported
        self.books = Books()
        self.stopped = ""  # why, if before its end
        self.summary: list[str] = []
        self._session: pytest.Session = config.pluginmanager.get_plugin("session")  # type: ignore[assignment]
        self._last_report = time.monotonic()

        # Space that is given back at the end, so that a full disk still leaves room for the report.
        self._reserve = report_dir / ".reserve"
        self._reserve.write_bytes(bytes(RESERVE_BYTES))
        write_atomically(self.folder / PLAN_FILE, plan.model_dump_json().encode())
        live.follow(self.folder / PROGRESS_FILE)

    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        """No dots between the lines of progress."""
        if self.live.enabled and report.nodeid in self.selected and report.when == "call" and report.passed:
            return "passed", "", "PASSED"
        return None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        cell = self.selected.get(report.nodeid)
        if cell is None:
            return
        if report.when == "teardown":
            for name, value in report.user_properties:
                if name == BOOKS_PROPERTY:
                    self._take(Books.model_validate_json(str(value)))
        elif report.when == "call" or report.failed:  # a dead worker's report has neither phase nor properties
            self.passed[report.nodeid] = report.passed
            self.live.say(f"[{len(self.passed)}/{len(self.selected)}] {cell.id} {report.outcome}")
            if report.failed and report.when != "call":
                self._record_loss(cell, "its set-up failed" if report.when == "setup" else WORKER_DIED)

    def _take(self, books: Books) -> None:
        self.books.timings += books.timings
        self.books.unsaved += books.unsaved
        if books.disk_full:  # every later cell would compute for nothing
            self.stopped = DISK_FULL
            scheduler = self.config.pluginmanager.get_plugin("dsession") or self._session
            scheduler.shouldstop = DISK_FULL
        elif time.monotonic() - self._last_report > INTERIM_SECONDS:  # SIGKILL leaves no time for a last report
            with suppress(OSError):
                self._report("The run was still going when this was written.", Outcome()).write(self.report_dir)
            self._last_report = time.monotonic()

    def _record_loss(self, cell: Cell, reason: str) -> None:
        """For the subject that was running. Otherwise the page would show an earlier run's result for the cell."""
        for subject in self.plan.datasets[cell.dataset].subjects:
            lost = new_record(self.plan, cell, subject).model_copy(update={"failure": reason})
            if not self.records.find(lost, since=self.plan.started):
                self._save(lost)
                return

    def _save(self, record: Record) -> None:
        try:
            self.records.save(record)
        except OSError:
            self.books.unsaved.append(record)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.stopped = self.stopped or str(excinfo.value) or "interrupted"

    # Outermost, to come before pytest-benchmark saves its results.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        self.live.stop()
        publish_timings(self.config, self.books.timings)
        self._reserve.unlink(missing_ok=True)
        if not self._finish():
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        return (yield)

    def _finish(self) -> bool:
        """Returns whether all went well."""
        unsaved, self.books.unsaved = self.books.unsaved, []
        for record in unsaved:
            self._save(record)
        silent = [cell.id for nodeid, cell in self.selected.items() if nodeid not in self.passed]
        partial = f"The run stopped early: {self.stopped}. Run it again to resume." if self.stopped else ""
        if silent:
            partial = f"{partial} No result came from {some(silent)}.".strip()
        try:
            outcome = self.baselines.conclude(self._board([]), complete=not silent and all(self.passed.values()))
            report = self._report(partial, outcome)
            self.summary = report.lines()
            self.summary += report.write(self.report_dir)
        except OSError as error:
            self.summary.append(f"Cannot write the report: {first_line(error)}. The results so far are in the store.")
            return False
        return not (silent or outcome.failed)

    def _report(self, partial: str, outcome: Outcome) -> Report:
        options = Options(self.config.option)
        stores = [self.plan.store, *options.folders("records").values()]
        return Report(self._board(self.borrowed), stores, partial, outcome, options.publish_images)

    def _board(self, borrowed: list[Record]) -> Leaderboard:
        return board_of(self.plan, self.records.load() + self.books.unsaved, borrowed)

    # After pytest-benchmark's tables, so that the leaderboard is what stays on the screen.
    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("leaderboard")
        for line in self.summary:
            terminalreporter.write_line(line)
