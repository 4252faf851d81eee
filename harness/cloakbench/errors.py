"""The two ways a run goes wrong that deserve a message instead of a traceback."""

from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class InputError(Exception):
    """Something that the user gave cannot be used. The message names the cause and the fix."""


class BrokenRun(Exception):
    """An invariant failed, so the numbers would be meaningless. A broken run must not look like a protection."""


def unknown(kind: str, name: str, known: Collection[str]) -> InputError:
    nearest = "".join(f" Did you mean {match!r}?" for match in get_close_matches(name, known, n=1))
    return InputError(f"Unknown {kind} {name!r}.{nearest} Choose from: {', '.join(sorted(known))}.")


def first_line(error: BaseException) -> str:
    """What a library said, without the pages of advice that some add."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")


def attempt_all(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`function` of each item, or one error that names every problem, so that the user need not fix them one by one."""
    results, problems = [], []
    for item in items:
        try:
            results.append(function(item))
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
    return results
