"""The `method` table: each method's settings, `all` for several at once, and named variants."""

from functools import reduce

from cloakbench.catalog import ALIASES, METHODS
from cloakbench.config.names import check_name
from cloakbench.config.tables import Table, check_keys, merge, require_table
from cloakbench.errors import InputError, unknown

ALL, VARIANT_OF = "all", "variant_of"
OUTSIDE = "outside"  # the only key in the settings of another program's images: what was measured of them, by dataset
FREE_FORM = {"prompts"}  # its keys are the user's datasets


def resolve_methods(presets: list[Table], user: list[Table]) -> dict[str, Table]:
    """Every method's and variant's complete settings. The first preset says which settings there are."""
    own = {name: entry.own.defaults for name, entry in METHODS.items() if entry.own}
    layers = [own | presets[0], *presets[1:], own, *user]  # a user's defaults win over what a preset says of all
    known = _spread(layers[0], layers[0])
    for layer in layers[1:]:
        _check(f"method.{ALL}.", layer.get(ALL, {}), reduce(merge, (known[name] for name in METHODS)))
    merged = reduce(merge, (_spread(layer, known) for layer in layers))
    for name, table in merged.items():
        base = name if name in METHODS else _base_of_variant(name, table, merged)
        given = {key: value for key, value in table.items() if name == base or key != VARIANT_OF}
        _check(f"method.{name}.", given, known[base])
        if name != base:
            merged[name] = merge(merged[base], given) | {VARIANT_OF: base}
    return merged


def base_of(name: str, method_settings: Table) -> str:
    """The catalog's name for a method or a variant of one."""
    return method_settings.get(VARIANT_OF, name)


def _spread(layer: Table, known: Table) -> Table:
    """The layer under canonical names, with what it says of `all` given to each method that has such a setting."""
    shared = layer.get(ALL, {})
    spread = {name: {key: value for key, value in shared.items() if key in known[name]} for name in METHODS}
    named = ({ALIASES.get(name, name): table} for name, table in layer.items() if name != ALL)
    return reduce(merge, named, spread)


def _base_of_variant(name: str, table: Table, methods: Table) -> str:
    if VARIANT_OF not in table:
        others = [f"method.{other}" for other in methods if other != name]
        raise InputError(f"{unknown('setting', f'method.{name}', others)} For a variant, set {VARIANT_OF} there.")
    base = str(table[VARIANT_OF]).lower()
    if (base := ALIASES.get(base, base)) not in METHODS:
        raise unknown("method", base, METHODS)
    check_name("variant", name)
    return base


def _check(prefix: str, table: Table, known: Table) -> None:
    check_keys(prefix, table, known)
    for key, value in table.items():
        if isinstance(known[key], dict):
            require_table(value, prefix + key)
            if key not in FREE_FORM:
                _check(f"{prefix}{key}.", value, known[key])


def on_dataset(method_settings: Table, dataset: str) -> Table:
    """Of another program's images, only what was measured on this dataset."""
    if OUTSIDE not in method_settings:
        return method_settings
    return {OUTSIDE: {name: measured for name, measured in method_settings[OUTSIDE].items() if name == dataset}}
