"""Reading Python source: what it does, apart from how it is written, and which local files it imports."""

import ast
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
INSTALLED = [Path(place).resolve() for place in _LIBRARIES] + [Path(__file__).parent.resolve()]


def syntax_digest(source: bytes) -> str:
    """Of the code without its comments, docstrings and layout."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest()


def local_sources(file: Path) -> dict[Path, bytes]:
    """The file and, at any remove, the modules that it imports and that are not installed. None of them is run."""
    found, waiting = {}, [file]
    while waiting:
        if (current := waiting.pop(0)) not in found:
            found[current] = current.read_bytes()
            nodes = ast.walk(ast.parse(found[current], current))
            waiting += [path for node in nodes for path in _imported(node, current) if _is_local(path)]
    return found


def shadowed(sources: dict[Path, bytes], folder: Path) -> str | None:
    """A module that the sources import and that `folder` has, but that Python would take from elsewhere."""
    for node in (node for source in sources.values() for node in ast.walk(ast.parse(source))):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        names += [node.module] if isinstance(node, ast.ImportFrom) and node.module and not node.level else []
        for name in (name.partition(".")[0] for name in names):
            own, taken = (next(_files([name], within), None) for within in ([str(folder)], None))
            if own and own != taken:
                return name
    return None


def _imported(node: ast.AST, file: Path) -> Iterator[Path]:
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield from _files(alias.name.split("."), None)
    elif isinstance(node, ast.ImportFrom):
        within = [str(file.parents[node.level - 1])] if node.level else None
        for alias in node.names:  # which may be a module too
            yield from _files([*filter(None, (node.module or "").split(".")), alias.name], within)


def _files(parts: list[str], within: list[str] | None) -> Iterator[Path]:
    """Of each package on the way to a module, and of the module."""
    spec = _top_level(parts[0]) if within is None else PathFinder.find_spec(parts[0], within)
    if spec and spec.has_location and spec.origin:
        yield Path(spec.origin).resolve()
    if spec and parts[1:] and spec.submodule_search_locations:
        yield from _files(parts[1:], list(spec.submodule_search_locations))


def _top_level(name: str) -> ModuleSpec | None:
    return getattr(sys.modules[name], "__spec__", None) if name in sys.modules else find_spec(name)


def _is_local(file: Path) -> bool:
    return file.suffix == ".py" and not any(map(file.is_relative_to, INSTALLED))


def digest_of_sources(sources: dict[Path, bytes], data: list[Path]) -> str:
    """Wherever the files lie."""
    parts = sorted(map(syntax_digest, sources.values()))
    for file in data:
        with file.open("rb") as stream:
            parts.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:32]
