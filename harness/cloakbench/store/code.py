"""Fingerprints of the code behind each stage, so that an edit or an upgrade is never served an old result."""

import ast
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from cloakbench.catalog import BUILT_IN, CONTROLS, METHODS, METRICS
from cloakbench.errors import BrokenRun
from cloakbench.sources import syntax_digest
from cloakbench.store.files import key_of

PACKAGE = Path(__file__).parents[1]
SOURCES = {file: file.read_bytes() for file in PACKAGE.rglob("[!.]*.py")}  # as they were when this process started

MODEL_LIBRARIES = (
    *("accelerate", "bitsandbytes", "diffusers", "numpy", "peft", "pillow", "tokenizers"),
    *("torch", "torchvision", "transformers"),
)
METRIC_LIBRARIES = (
    *("colour-science", "lpips", "numpy", "openai-clip", "opencv-python-headless", "pillow", "pyiqa"),
    *("scikit-image", "scipy", "torch", "torchvision", "transformers"),
)
ANY_CODE = "any"
DIFFUSION = ("diffusion/*.py", "kernels/*.py")
SCORING = ("data/images.py", "kernels/*.py", "metrics/build.py", "stages/scorer.py")
TRAINING = ("data/images.py", *DIFFUSION, "personalize/*.py", "stages/priors.py", "stages/worker.py")


@cache
def protect_code(method: str) -> str:
    """Everything under the method, but no other method unless it builds on that one.

    A user's own code counts among the inputs, so that pruning, which does not know it, keeps its results.
    """
    files = _files(*TRAINING, "protections/*.py", "stages/method.py", "stages/surrogate.py")
    module = METHODS[method].module if method in BUILT_IN else ""
    own = _with_imports(_file(module)) if module else set()
    if not module.startswith("protections."):  # all of the public API is under it
        own |= _with_imports(_file("protections.aspl")) | _files("api/*.py")
    others = {_file(METHODS[other].module) for other in BUILT_IN} | {_file("personalize.trainers")}
    return _fingerprint((files - others) | own, MODEL_LIBRARIES)


@cache
def purify_code() -> str:
    files = _files(*DIFFUSION, "data/images.py", "purifiers/*.py", "metrics/perceptual.py", "stages/trainer.py")
    return _fingerprint(files, (*MODEL_LIBRARIES, "lpips", "opencv-python-headless", "scipy"))


@cache
def personalize_code() -> str:
    return _fingerprint(_files(*TRAINING, "stages/trainer.py"), MODEL_LIBRARIES)


@cache
def metric_code(metric: str) -> str:
    if METRICS[metric].own:
        return own_metric_code()
    files = _files(*SCORING)
    own = _with_imports(_file(f"metrics.{METRICS[metric].module}"))
    if METRICS[metric].kind == "probe":
        return _fingerprint(files | own | _files(*DIFFUSION, "stages/worker.py"), MODEL_LIBRARIES)
    return _fingerprint(files | own, METRIC_LIBRARIES)


@cache
def own_metric_code() -> str:
    return _fingerprint(_files(*SCORING), METRIC_LIBRARIES)


@cache
def data_code() -> str:
    return _fingerprint(_files("data/*.py"), ("pillow", "pillow-heif"))


@cache
def check_code() -> str:
    """The checks before a run touch nearly everything."""
    return _fingerprint(set(SOURCES), MODEL_LIBRARIES + METRIC_LIBRARIES)


@cache
def current_codes() -> set[str]:
    """All that this version stores entries under."""
    stages = {ANY_CODE, check_code(), data_code(), personalize_code(), purify_code()}
    return stages | set(map(protect_code, [*BUILT_IN, "own"])) | set(map(metric_code, METRICS)) | {own_metric_code()}


@contextmanager
def without_collection() -> Iterator[None]:
    """A third of the time that torch and diffusers take to import goes on looking for garbage among them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def import_unchanged(modules: list[str]) -> None:
    """Import all that computes in one go, so that an edit later in the run cannot be stored under today's keys."""
    with without_collection():
        for module in modules:
            import_module(f"cloakbench.{module}")
    for file, source in SOURCES.items():
        if file.read_bytes() != source:
            raise BrokenRun(f"{file.name} was edited as the run started; run again")


@cache
def cell_code(method: str, purifies: bool = False) -> str:
    protection = None if method in CONTROLS else protect_code(method)
    metrics = [metric_code(name) for name, metric in METRICS.items() if not metric.own]
    return key_of(protection, purifies and purify_code(), personalize_code(), metrics)


@cache
def versions() -> dict[str, str]:
    names = {"cloakbench", "pillow-heif", *MODEL_LIBRARIES, *METRIC_LIBRARIES}
    return {name: version(name) for name in sorted(names)}


def _file(module: str) -> Path:
    return PACKAGE / f"{module.replace('.', '/')}.py"


def _files(*patterns: str) -> set[Path]:
    return {file for file in SOURCES if any(map(file.match, patterns))}


def _with_imports(file: Path) -> set[Path]:
    """The file and, at any remove, those in its folder that it imports."""
    found, waiting = set(), [file]
    while waiting:
        found.add(current := waiting.pop())
        for node in ast.walk(ast.parse(SOURCES[current])):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
                waiting += {file.with_stem(name.rpartition(".")[2] or "_") for name in names} & SOURCES.keys() - found
    return found


def _fingerprint(files: set[Path], libraries: tuple[str, ...]) -> str:
    return key_of([_syntax(file) for file in sorted(files)], [versions()[name] for name in libraries])


@cache
def _syntax(file: Path) -> str:
    return syntax_digest(SOURCES[file])
