"""The pytest plugin: options and parametrization. It stays idle, and imports little, until a cell is selected."""

from pathlib import Path
from typing import Any

import pytest

from cloakbench.catalog import ALIASES, CELL_TEST
from cloakbench.config.load import load_settings
from cloakbench.config.methods import base_of
from cloakbench.config.options import OPTIONS, Options, argument
from cloakbench.config.own_files import own_names
from cloakbench.errors import InputError
from cloakbench.plugin.state import RUN_FOLDER, SETTINGS
from cloakbench.plugin.watcher import Watcher

CONFORMANCE_TEST = "test_conformance"

pytest_plugins = ["cloakbench.plugin.fixtures"]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cloakbench", "cloakbench (write paths as --option=PATH)")
    for flag in OPTIONS:
        group.addoption(flag, **argument(flag))


def pytest_configure(config: pytest.Config) -> None:
    try:
        config.stash[SETTINGS] = load_settings(Options(config.option))
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    workerinput: dict[str, Any] | None = getattr(config, "workerinput", None)
    if workerinput is None:
        config.pluginmanager.register(Watcher(config))
    else:
        config.stash[RUN_FOLDER] = Path(workerinput["cloakbench_run"])


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if metafunc.function.__name__ == CELL_TEST and "cell" in metafunc.fixturenames:
        cells = metafunc.config.stash[SETTINGS].cells
        metafunc.parametrize("cell", cells, ids=[cell.id for cell in cells], indirect=True)
    elif metafunc.function.__name__ == CONFORMANCE_TEST and "trial" in metafunc.fixturenames:
        metafunc.parametrize("trial", _on_trial(metafunc.config), indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, name: str) -> list[pytest.Item] | None:
    """With no method to try, there is no test, rather than a skipped one."""
    return [] if name == CONFORMANCE_TEST and not _on_trial(collector.config) else None


def _on_trial(config: pytest.Config) -> list[str]:
    """The user's selected methods. Of several shards, the first tries them."""
    settings = config.stash[SETTINGS]
    selected = {base_of(name, settings.method[name]) for name in settings.methods}
    is_first = settings.shard is None or settings.shard[0] == 1
    return [name for name in own_names("method", settings.method_files) if name in selected and is_first]


def pytest_itemcollected(item: pytest.Item) -> None:
    """So that `-k` finds a cell by its method's other names too."""
    for alias, method in ALIASES.items():
        if item.name.startswith(f"{CELL_TEST}[{method}-"):
            item.extra_keyword_matches.add(item.name.replace(method, alias, 1))
