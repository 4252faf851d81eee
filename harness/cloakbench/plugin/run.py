"""One benchmark run, as the controller sees it: check, collect the results, report."""

import shutil
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.catalog import Cell
from cloakbench.plugin.live import LiveOutput
from cloakbench.plugin.state import PLAN_FILE, PROGRESS_FILE, RUN_FOLDER, SETTINGS, TIMINGS_PROPERTY
from cloakbench.plugin.timings import publish_timings
from cloakbench.plugin.workers import check_gpus, prepare_scheduler
from cloakbench.report import text
from cloakbench.report.export import results_csv
from cloakbench.report.page import render_page
from cloakbench.stages.preflight import preflight
from cloakbench.stages.recorder import Timing, new_record
from cloakbench.store.cache import Cache
from cloakbench.store.files import require_writable, write_atomically
from cloakbench.store.records import Records


class Run:
    def __init__(self, config: pytest.Config, selected: dict[str, Cell], store: Path, report_dir: Path) -> None:
        self.config, self.selected, self.report_dir = config, selected, report_dir
        self.folder = config.stash[RUN_FOLDER]
        self.passed: dict[str, bool] = {}  # by node id, once a cell has reported
        self.timings: list[Timing] = []
        self.summary: list[str] = []

        prepare_scheduler(config)
        _make_store(store)
        require_writable(report_dir, "--report-dir")
        self.live = LiveOutput(config)
        self.live.say(f"cloakbench: checking the data, metrics and model for {len(selected)} cells")
        self.plan = preflight(config.stash[SETTINGS], list(selected.values()), store)
        check_gpus(config, self.plan.device)
        self.records = Records(store, self.plan.setup)
        write_atomically(self.folder / PLAN_FILE, self.plan.model_dump_json().encode())
        for name, dataset in self.plan.datasets.items():
            if dataset.manifest:
                manifest = dataset.manifest.model_dump_json(indent=1)
                write_atomically(report_dir / f"manifest-{name}.json", manifest.encode())
        for line in self._introduction():
            self.live.say(f"cloakbench: {line}")
        self.live.follow(self.folder / PROGRESS_FILE)

    def _introduction(self) -> Iterator[str]:
        plan = self.plan
        model = f"{plan.checkpoint.name} ({plan.checkpoint.prediction})"
        yield f"preset {plan.settings.preset}, model {model}, {plan.settings.size} px, on {plan.device}"
        if (native := plan.checkpoint.native_size) not in (None, plan.settings.size):
            yield f"the model was made for {native} px, and may draw poorly at another size; see --set size={native}"
        for name, dataset in plan.datasets.items():
            yield f"{name}: {len(dataset.subjects)} subjects {dataset.origin}"
            yield from (f"{s.name}: {plan.notes[s.references]}" for s in dataset.subjects if s.references in plan.notes)
        for metric in plan.not_measured:
            yield f"{metric} will not be measured; the fix is at the end"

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
                if name == TIMINGS_PROPERTY:
                    self.timings += TypeAdapter(list[Timing]).validate_json(str(value))
        elif report.when == "call" or report.failed:  # a dead worker's report has neither phase nor properties
            self.passed[report.nodeid] = report.passed
            self.live.say(f"[{len(self.passed)}/{len(self.selected)}] {cell.id} {report.outcome}")
            if report.failed and report.when != "call":
                self._record_loss(cell, "its set-up failed" if report.when == "setup" else "the worker process died")

    def _record_loss(self, cell: Cell, reason: str) -> None:
        """Otherwise the page would show an earlier run's result for a cell that has just failed."""
        for subject in self.plan.datasets[cell.dataset].subjects:
            lost = new_record(self.plan, cell, subject).model_copy(update={"failure": reason})
            if not self.records.find(lost, since=self.plan.started):
                self.records.save(lost)

    # Outermost, to come before pytest-benchmark saves its results.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        self.live.stop()
        publish_timings(self.config, self.timings)
        if silent := [cell.id for nodeid, cell in self.selected.items() if nodeid not in self.passed]:
            self.summary.append(f"FAILED: no result came from {', '.join(silent)}.")
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        self._report()
        try:
            return (yield)
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)

    def _report(self) -> None:
        plan, settings = self.plan, self.plan.settings
        cohorts = {name: dataset.cohort for name, dataset in plan.datasets.items()}
        board = Leaderboard.of(self.records.load(), settings, cohorts, self.selected.values())
        page = self.report_dir / "index.html"
        write_atomically(self.report_dir / "results.csv", results_csv(board).encode())
        write_atomically(page, render_page(board, plan.setup, settings.caveat, Cache(plan.store)).encode())
        self.summary = [
            *text.lines(board, plan.setup),
            *filter(None, [settings.caveat]),
            f"Report: {page}",
            *self.summary,
        ]

    # After pytest-benchmark's tables, so that the leaderboard is what stays on the screen.
    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("leaderboard")
        for line in self.summary:
            terminalreporter.write_line(line)


def _make_store(store: Path) -> None:
    is_new = not store.exists()
    require_writable(store, "--store")
    if is_new:  # it holds copies of the user's pictures
        (store / ".gitignore").write_text("*\n")
