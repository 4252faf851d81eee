"""`cloakbench run`: pytest on the benchmark's cells, shut off from whatever project it is started in."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from cloakbench.config.options import Options

PACKAGE = Path(__file__).parents[1]


def run_benchmark(options: Options, pytest_arguments: list[str]) -> NoReturn:
    os.execv(sys.executable, pytest_command(options, pytest_arguments))


def pytest_command(options: Options, pytest_arguments: list[str]) -> list[str]:
    # A wheel carries the cells inside the package; a checkout has them beside the source root.
    bench = PACKAGE / "bench" if (PACKAGE / "bench").is_dir() else PACKAGE.parents[1] / "bench"
    isolation = [f"--config-file={PACKAGE / 'run.ini'}", f"--rootdir={bench}", f"--confcutdir={bench}"]
    plugins = ["-p", "no:cacheprovider", "-p", "cloakbench.plugin"]
    # With "=", or pytest takes a folder for a place to look for tests, and runs its conftest.py.
    ours = [f"--{name}={value}" for name, values in options.given.items() for value in values]
    ours += ["--estimate"] * options.estimate + ["--publish-images"] * options.publish_images
    # -P keeps the working directory's modules from shadowing the installed ones.
    return [sys.executable, "-P", "-m", "pytest", str(bench), *isolation, *plugins, *ours, *pytest_arguments]
