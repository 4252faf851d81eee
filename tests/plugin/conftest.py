import shlex
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest


class Bench:
    """A copy of the repository's pytest configuration and bench/, in which real pytest runs."""

    def __init__(self, pytester, config):
        self.pytester, self.config, self.path = pytester, config, pytester.path

    def run(self, command_line, quick=True):
        config = [f"--config={self.config}"] if quick else []
        return self.pytester.runpytest_subprocess("bench", *config, *shlex.split(command_line))

    def command(self, command_line):
        """`cloakbench`, in the same folder."""
        name, *rest = shlex.split(command_line)
        return self.pytester.run(Path(sys.executable).with_name("cloakbench"), name, f"--config={self.config}", *rest)

    def patch(self, code):
        with (self.path / "conftest.py").open("a") as file:
            file.write(code)

    def results(self, folder="reports/pocket"):
        return pd.read_csv(self.path / folder / "results.csv")

    def page(self, folder="reports/pocket"):
        return (self.path / folder / "index.html").read_text()


@pytest.fixture(scope="session")
def checks(tmp_path_factory):
    return tmp_path_factory.mktemp("checks")


@pytest.fixture
def bench(request, root, checks, quick_config, offline, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    monkeypatch.setenv("HF_HUB_CACHE", constants.HF_HUB_CACHE)  # pytester moves the home folder
    pytester = request.getfixturevalue("pytester")
    monkeypatch.setenv("PYTEST_ADDOPTS", "--assert=plain -p no:hypothesispytest")  # a second less for each run
    for name in ("conftest.py", "pyproject.toml"):
        shutil.copy(root / name, pytester.path)
    shutil.copytree(root / "bench", pytester.path / "bench")
    # Sharing the remembered checks spares most controllers the seconds that importing torch takes.
    (pytester.path / ".cloakbench/cache").mkdir(parents=True)
    (pytester.path / ".cloakbench/cache/check").symlink_to(checks)
    return Bench(pytester, quick_config)


@pytest.fixture(params=["-n 0", "-n 2"])
def workers(request):
    return request.param
