"""Fingerprints of the code behind each stage, so that an edit or an upgrade is never served an old result."""

import ast
from functools import cache
from importlib.metadata import version
from pathlib import Path

from cloakbench.catalog import CONTROLS, METHODS, METRICS
from cloakbench.store.files import key_of

PACKAGE = Path(__file__).parents[1]

MODEL_LIBRARIES = ("accelerate", "diffusers", "numpy", "tokenizers", "torch", "transformers")
METRIC_LIBRARIES = (
    *("colour-science", "lpips", "numpy", "pillow", "pyiqa", "scikit-image", "scipy"),
    *("torch", "torchvision", "transformers"),
)


@cache
def protect_code(method: str) -> str:
    """Everything under the method, but not the other methods."""
    others = {_file(other.module) for name, other in METHODS.items() if name != method}
    files = _files("diffusion/*.py", "protections/*.py", "stages/surrogate.py", "stages/worker.py") - others
    return _fingerprint(files, MODEL_LIBRARIES)


@cache
def personalize_code() -> str:
    files = _files("diffusion/*.py", "personalize/*.py", "stages/trainer.py", "stages/worker.py")
    return _fingerprint(files, MODEL_LIBRARIES)


@cache
def metric_code(metric: str) -> str:
    files = _files("data/images.py", "metrics/build.py", "metrics/measure.py", "stages/scorer.py")
    return _fingerprint(files | {_file(METRICS[metric].module)}, METRIC_LIBRARIES)


@cache
def check_code() -> str:
    """The checks before a run touch nearly everything."""
    return _fingerprint(_files("**/*.py"), MODEL_LIBRARIES + METRIC_LIBRARIES)


def cell_code(method: str) -> str:
    protection = None if method in CONTROLS else protect_code(method)
    return key_of(protection, personalize_code(), [metric_code(metric) for metric in METRICS])


@cache
def versions() -> dict[str, str]:
    names = {"cloakbench", *MODEL_LIBRARIES, *METRIC_LIBRARIES}
    return {name: version(name) for name in sorted(names)}


def _file(module: str) -> Path:
    return PACKAGE / f"{module.replace('.', '/')}.py"


def _files(*patterns: str) -> set[Path]:
    return {file for pattern in patterns for file in PACKAGE.glob(pattern)}


def _fingerprint(files: set[Path], libraries: tuple[str, ...]) -> str:
    return key_of([_syntax(file) for file in sorted(files)], [versions()[name] for name in libraries])


@cache
def _syntax(file: Path) -> str:
    """The code without its comments, docstrings and layout."""
    tree = ast.parse(file.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return key_of(ast.dump(tree))
