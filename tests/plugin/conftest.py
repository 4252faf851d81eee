import multiprocessing
import os
import shlex
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [f"cloakbench.{name}" for name in ("diffusion.sample", "metrics.pixels", "personalize.dreambooth", "report.write")]
)
RUN_PYTEST = """
import os, sys, pytest
os.chdir(folder)
os.environ.clear()
os.environ.update(environment)
for descriptor, name in ((1, "stdout"), (2, "stderr")):
    os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
sys.exit(pytest.main(arguments))
"""


class Bench:
    """A copy of the repository's pytest configuration and bench/, in which real pytest runs."""

    def __init__(self, pytester, config):
        self.pytester, self.config, self.path = pytester, config, pytester.path

    def run(self, command_line, quick=True, cold=False):
        """In a process of its own. Unless `cold`, that is forked from one that has spent the 7 s on importing torch."""
        arguments = ["bench", *[f"--config={self.config}"] * quick, *shlex.split(command_line)]
        if cold:
            return self.pytester.runpytest_subprocess(*arguments)
        given = {"arguments": arguments, "environment": dict(os.environ), "folder": str(self.path)}
        process = FORKS.Process(target=exec, args=(RUN_PYTEST, given))
        process.start()
        process.join()
        out, err = ((self.path / name).read_text() for name in ("stdout", "stderr"))
        print(out, err)
        return pytest.RunResult(process.exitcode, out.splitlines(), err.splitlines(), duration=0)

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
