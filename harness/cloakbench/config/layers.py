"""One layer of settings, from a file or the command line, in the form that all layers share."""

import tomllib
from itertools import product
from pathlib import Path

from cloakbench.catalog import ALIASES
from cloakbench.config.options import LISTS, as_list
from cloakbench.config.tables import Table, require_table
from cloakbench.errors import InputError

NAMED_TABLES = ("method", "dataset", "adversary", "purifier", "trainer")


def read_layer(file: Path) -> Table:
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the config {file}: {error.strerror}. Check --config.") from None
    except UnicodeDecodeError:
        raise InputError(f"The config {file} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        paths = " Write a path with / or in 'single quotes'." * ("\\" in file.read_text(encoding="utf-8-sig"))
        raise InputError(f"The config {file} is not valid TOML: {error}.{paths}") from None
    return tidy(table, file.absolute().parent)


def tidy(table: Table, base: Path) -> Table:
    """One layer with its lists in one form, and its paths relative to `base` made absolute."""
    for key in ("model", "train", "sample", "protected", "adversary_groups", *NAMED_TABLES):
        require_table(table.get(key, {}), key)
    for key in NAMED_TABLES:
        for name in table.get(key, {}):
            require_table(table[key][name], f"{key}.{name}")

    for key in table.keys() & LISTS.values():
        table[key] = as_list(table[key])
    for group, members in table.get("adversary_groups", {}).items():
        table["adversary_groups"][group] = as_list(members)
    if "methods" in table:
        table["methods"] = as_list([ALIASES.get(name, name) for name in table["methods"]])

    def anchored(text: object) -> Path:
        return (base / Path(str(text)).expanduser()).resolve()

    for section, key in [(table, "weights"), *product(table.get("dataset", {}).values(), ("folder", "manifest"))]:
        if key in section:
            section[key] = anchored(section[key])
    if "method_files" in table:
        files = table["method_files"]
        table["method_files"] = [anchored(file) for file in (files if isinstance(files, list) else [files])]
    if "protected" in table:
        table["protected"] = {name.lower(): anchored(folder) for name, folder in table["protected"].items()}
    for adversary in table.get("adversary", {}).values():
        if not isinstance(adversary.get("model", {}), dict):
            adversary["model"] = {"source": adversary["model"]}
    models = [section.get("model", {}) for section in (table, *table.get("adversary", {}).values())]
    for model, key in product(models, ("source", "layout")):
        # Whatever is not on disk may be a hub id. Links are kept, as the name may be all that tells a file's format.
        if model.get(key) and anchored(model[key]).exists():
            model[key] = str(base / Path(str(model[key])).expanduser())
    return table
