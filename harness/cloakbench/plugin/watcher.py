"""Waits on the controller for the selection to be known, and starts a run only if it holds cells."""

import re
import shutil
import signal
import uuid
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NoReturn

import pytest

from cloakbench.catalog import Cell
from cloakbench.config.options import Options
from cloakbench.config.schema import Settings
from cloakbench.errors import DISK_FULL, InputError, is_disk_full
from cloakbench.plugin.state import RUN_FOLDER, SETTINGS
from cloakbench.plugin.workers import (
    asks_for_cells,
    count_free_gpus,
    exit_quickly,
    limit_workers,
    prepare_scheduler,
    run_in_this_process,
    worker_count,
)


class Watcher:
    def __init__(self, config: pytest.Config) -> None:
        self.config, self.options, self.settings = config, Options(config.option), config.stash[SETTINGS]
        self.started = False
        config.stash[RUN_FOLDER] = self.options.store / "runs" / uuid.uuid4().hex
        self.fewer_workers = limit_workers(config, self.settings)
        self.workers = worker_count(config)
        if self.options.estimate:
            run_in_this_process(config)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["cloakbench_run"] = str(self.config.stash[RUN_FOLDER])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._start(ids)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        is_distributed = self.config.pluginmanager.has_plugin("dsession")
        if not (self.config.option.collectonly or session.testsfailed or is_distributed):
            self._start([item.nodeid for item in session.items])
        return True if self.options.estimate and self.started else None

    def _start(self, nodeids: Sequence[str]) -> None:
        selected = self.settings.cells_among(nodeids)
        if not nodeids and self.config.option.keyword and asks_for_cells(self.config):
            raise pytest.UsageError(_nothing_selected(self.config.option.keyword, self.settings))
        if self.started or not selected:
            return
        self.started = True
        try:
            self._run(selected)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None
        except OSError as error:
            if is_disk_full(error):
                raise pytest.UsageError(f"Cannot start: {DISK_FULL}.") from None
            raise

    def _run(self, selected: dict[str, Cell]) -> None:
        from cloakbench.plugin.live import LiveOutput
        from cloakbench.plugin.run import Run
        from cloakbench.stages import start
        from cloakbench.stages.preflight import preflight
        from cloakbench.store.code import without_collection
        from cloakbench.store.files import require_writable

        config, options, cells = self.config, self.options, list(selected.values())
        exit_quickly(config)
        prepare_scheduler(config)
        start.check_options(options)
        self._hold_store()
        report_dir = options.report_dir(self.settings.preset)
        if not options.estimate:
            require_writable(report_dir, "--report-dir")
        live = LiveOutput(config)
        live.say(f"cloakbench: checking the data, metrics and model for {len(cells)} cell{'s' * (len(cells) > 1)}")
        with without_collection():
            plan = preflight(self.settings, cells, options.store)
        if plan.device == "cuda" and not count_free_gpus():
            raise InputError("Other runs have taken every GPU. Wait for one, or share it with --set device=cuda:0.")
        selected, cells = {nodeid: plan.placed(cell) for nodeid, cell in selected.items()}, plan.cells
        baselines, (borrowed, left_out) = (
            start.baseline_files(options, plan, cells),
            start.borrowed_records(options, plan),
        )
        for line in filter(None, [*start.introduction(plan), *left_out, self.fewer_workers]):
            live.say(f"cloakbench: {line}")
        if options.estimate:
            from cloakbench.plugin.estimate import Estimate

            config.pluginmanager.register(Estimate(config, plan, cells, self.workers))
            return
        start.keep_manifests(plan)
        plan = plan.model_copy(update={"baseline": baselines.baseline if baselines.check else None})
        config.pluginmanager.register(Run(config, selected, plan, baselines, borrowed, report_dir, live))
        self._stop_on_sigterm()

    def _hold_store(self) -> None:
        """For as long as this run lives, so that `cloakbench store` does not prune under it."""
        from cloakbench.store.files import make_store
        from cloakbench.store.upkeep import run_lock

        make_store(self.options.store)
        folder: Path = self.config.stash[RUN_FOLDER]
        self.config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        self.config.add_cleanup(run_lock(folder).acquire().lock.release)

    def _stop_on_sigterm(self) -> None:
        """As on Ctrl-C, unless whoever started the run has chosen to ignore the signal."""

        def stop(*_: object) -> NoReturn:
            raise KeyboardInterrupt("it was sent SIGTERM")

        def restore() -> None:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, stop)
            self.config.add_cleanup(restore)


def _nothing_selected(expression: str, settings: Settings) -> str:
    example = settings.cells[0].id
    problem = f"-k {expression!r} selects no cell. It looks in ids such as {example}; join words with `and` or `or`."
    options = {"--method": settings.method, "--adversary": [*settings.adversary, *settings.adversary_groups]}
    parts = {part for cell in settings.cells for part in cell.id.split("-")}
    for word in sorted(set(re.findall(r"\w+", expression.lower())) - {"and", "or", "not"}):
        if any(word in part for part in parts):
            continue
        for option, names in options.items():
            if word in names:
                return f"{problem} {word} is not in this run: use {option} {word}."
        for nearest in get_close_matches(word, parts, n=1):
            return f"{problem} Did you mean {nearest!r}?"
    return problem
