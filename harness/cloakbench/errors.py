"""The two ways a run goes wrong that deserve a message instead of a traceback."""

import errno
from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

DISK_FULL = "the disk is full; free some space, as with `cloakbench store --prune`, or choose another --store"
OUT_OF_MEMORY = "out of memory; lower the setting micro_batch, or use fewer workers"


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


def is_disk_full(error: BaseException) -> bool:
    # safetensors gives only the text.
    texts = ("No space left on device", "quota exceeded")
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or any(text in str(error) for text in texts)


def is_out_of_memory(error: BaseException) -> bool:
    # torch's texts on a GPU and on the CPU.
    return isinstance(error, MemoryError) or any(text in str(error) for text in ("out of memory", "allocate memory"))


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
