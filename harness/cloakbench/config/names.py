"""Names that appear in the cells' ids, where `-k` looks for them."""

import re

from cloakbench.catalog import ALIASES, BUILT_IN, CONTROLS
from cloakbench.errors import InputError

NAME = r"[a-z0-9_]+"


def check_name(kind: str, name: str) -> None:
    if not re.fullmatch(NAME, name):
        raise InputError(f"Rename {kind} {name!r}: a name holds only lower-case letters, digits and _.")
    if name in CONTROLS:
        raise InputError(f"Rename {kind} {name!r}: that is a control's name.")
    for method in (*BUILT_IN, *ALIASES):
        if method in name:
            raise InputError(f"Rename {kind} {name!r}: `-k {method}` would select all of its cells.")
