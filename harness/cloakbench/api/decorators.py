"""Enrolling a user's function under its own name. Its docstring's first line describes it on the pages."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, TypeVar, get_type_hints

from pydantic_core import to_jsonable_python

from cloakbench.catalog import Method, Metric, Own, Purifier
from cloakbench.config.own_files import enrol
from cloakbench.config.tables import check_keys
from cloakbench.errors import InputError
from cloakbench.protections.ascent import Ascent, Objective
from cloakbench.protections.surrogate import WithSurrogate
from cloakbench.protections.task import Protection, Task

Function = TypeVar("Function", bound=Callable[..., Any])
Files = Sequence[str | Path]


def protection(
    *bare: Any,
    objective: Callable[[Task, Any], Objective] | None = None,
    needs_support: bool = False,
    files: Files = (),
    **defaults: Any,
) -> Callable[[Function], Function]:
    """Enrol `function(task, settings)`, which returns the protected images like `task.clean`.

    The annotation of `settings` is their class, by default `Ascent`, and `defaults` are values for its fields. With an
    `objective`, the conformance test checks that the method raises it. `files` are data that it reads, relative to its
    own file: a change to one counts as a change of code.
    """
    _require_parentheses("protection", bare)

    def decorate(function: Function) -> Function:
        name, parameters = function.__name__, list(inspect.signature(function).parameters)
        settings = get_type_hints(function).get(parameters[1], Ascent) if len(parameters) == 2 else None
        if not (isinstance(settings, type) and issubclass(settings, Protection)):
            raise InputError(f"{name} must take (task, settings), with settings of a subclass of Protection.")
        fields = settings.model_fields
        check_keys(f"method.{name}.", defaults, fields)
        table = {key: f.get_default(call_default_factory=True) for key, f in fields.items() if not f.is_required()}
        table |= ({"train": {}, "prompts": {}} if issubclass(settings, WithSurrogate) else {}) | defaults
        if lacking := [key for key in fields if key not in table]:
            raise InputError(f"{name} has no default for {', '.join(lacking)}. Give @protection({lacking[0]}=...).")
        if "train" in table and not issubclass(settings, WithSurrogate):
            raise InputError(f"{name}'s setting `train` is kept for subclasses of WithSurrogate. Rename it.")
        own = Own(SimpleNamespace(Settings=settings, protect=function, objective=objective), to_jsonable_python(table))
        enrol("method", name, Method(name, "", _summary(function), needs_support, own=own), _paths(function, files))
        return function

    return decorate


def metric(
    kind: Literal["perceptibility", "generation"],
    better: Literal["higher", "lower"],
    decimals: int = 3,
    files: Files = (),
) -> Callable[[Function], Function]:
    """Enrol `function(images, against)`, which gives one number for two stacks of 8-bit pictures.

    They are the protected images and their originals, or for `generation` the samples and the references. `better` is
    for the protection: stealthier, or stronger.
    """

    def decorate(function: Function) -> Function:
        if kind not in ("perceptibility", "generation") or better not in ("higher", "lower"):
            raise InputError(
                f"{function.__name__} needs kind perceptibility or generation, and better higher or lower."
            )
        entry = Metric(kind, better, "", _summary(function), decimals, own=Own(function))
        enrol("metric", function.__name__, entry, _paths(function, files))
        return function

    return decorate


def purifier(*bare: Any, files: Files = ()) -> Callable[[Function], Function]:
    """Enrol `function(images, job, *, setting=default, ...)`, and an adversary of its name that uses it."""
    _require_parentheses("purifier", bare)

    def decorate(function: Function) -> Function:
        name, parameters = function.__name__, list(inspect.signature(function).parameters.values())
        if len(parameters) < 2 or any(setting.default is setting.empty for setting in parameters[2:]):
            raise InputError(f"{name} must take (images, job), and then only settings that have defaults.")
        own = Own(function, to_jsonable_python({setting.name: setting.default for setting in parameters[2:]}))
        enrol("purifier", name, Purifier(name, "", uses_model=True, own=own), _paths(function, files))
        return function

    return decorate


def _require_parentheses(decorator: str, bare: tuple[Any, ...]) -> None:
    if bare:
        raise InputError(f"Write @{decorator}(...) with parentheses and keywords only; the function gives the name.")


def _summary(function: Callable[..., Any]) -> str:
    return (inspect.getdoc(function) or "").partition("\n")[0]


def _paths(function: Callable[..., Any], files: Files) -> list[Path]:
    return [Path(inspect.getfile(function)).parent / file for file in files]
