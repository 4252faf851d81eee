"""Waits on the controller for the selection to be known, and starts a run only if it holds cells."""

import re
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from cloakbench.config.options import Options
from cloakbench.errors import InputError
from cloakbench.plugin.state import CELL_TEST, RUN_FOLDER, SETTINGS


class Watcher:
    def __init__(self, config: pytest.Config) -> None:
        self.config, self.options = config, Options(config.option)
        self.store = self.options.path("store", Path(".cloakbench"))
        self.started = False
        config.stash[RUN_FOLDER] = self.store / "runs" / uuid.uuid4().hex

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["cloakbench_run"] = str(self.config.stash[RUN_FOLDER])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._start(ids)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        if not (self.config.option.collectonly or session.testsfailed):
            self._start([item.nodeid for item in session.items])

    def _start(self, nodeids: Sequence[str]) -> None:
        settings = self.config.stash[SETTINGS]
        grid = {cell.id: cell for cell in settings.cells}
        matches = (re.search(rf"::{CELL_TEST}\[(.+)\]", nodeid) for nodeid in nodeids)
        selected = {match.string: grid[match[1]] for match in matches if match and match[1] in grid}
        if self.started or not selected:
            return
        self.started = True

        from cloakbench.plugin.run import Run

        report_dir = self.options.path("report-dir", Path("reports", settings.preset))
        try:
            self.config.pluginmanager.register(Run(self.config, selected, self.store, report_dir))
        except InputError as error:
            raise pytest.UsageError(str(error)) from None
