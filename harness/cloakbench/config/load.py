"""Settings are the preset, then the user's files, then the command line."""

from functools import cache, reduce
from pathlib import Path

from pydantic import ValidationError

from cloakbench.catalog import METRICS, PLAIN
from cloakbench.config.adversaries import own_adversaries, resolve_adversaries
from cloakbench.config.checks import check_known, check_metrics, check_names, check_own_files, invalid
from cloakbench.config.layers import read_layer, tidy
from cloakbench.config.methods import OUTSIDE, resolve_methods
from cloakbench.config.names import check_name
from cloakbench.config.options import Options, as_list
from cloakbench.config.own_files import described, load_files, own_names
from cloakbench.config.schema import Prompts, Settings
from cloakbench.config.tables import Table, merge
from cloakbench.errors import InputError, unknown

PRESETS = Path(__file__).parents[1] / "presets"
DEFAULT_PRESET, REAL_MODEL_PRESET = "pocket", "full"


def load_settings(options: Options, *, require_preset: bool = False) -> Settings:
    layers = [read_layer(Path(file).expanduser()) for file in options.all("config")]
    layers += [tidy(layer, Path.cwd()) for layer in options.layers()]
    user = reduce(merge, layers)
    user["method_files"] = list(dict.fromkeys(file for layer in layers for file in layer.get("method_files", [])))
    if user["method_files"]:
        load_files(user["method_files"])

    name = options.last("preset") or user.get("preset")
    if name is None and "source" in user.get("model", {}):
        name = REAL_MODEL_PRESET
    if name is None and require_preset:
        raise InputError(
            f"Name the model to protect against: --model=ID_OR_PATH, or --preset {REAL_MODEL_PRESET} for "
            f"Stable Diffusion 2.1. --preset {DEFAULT_PRESET} only tries the command out, and protects nobody."
        )
    name = str(name or DEFAULT_PRESET).lower()
    if name not in preset_names():
        raise unknown("preset", name, preset_names())
    preset_layers = _preset_layers(name)
    preset = merge(own_adversaries(), reduce(merge, preset_layers))

    check_known(user)
    table: Table = merge(merge(preset, _implied(user, preset, options)), user) | {"preset": name}
    if table["metrics"] == ["all"]:
        table["metrics"] = [name for name, entry in METRICS.items() if not described(entry.own)]
    table |= resolve_adversaries(table, preset)
    table["method"] = resolve_methods(
        *([layer.get("method", {}) for layer in some] for some in (preset_layers, layers))
    )
    for outside in table.get("protected", {}):
        check_name("--protected", outside)
        if outside in table["method"]:
            raise InputError(f"Rename --protected {outside!r}: a method has that name.")
        table["method"][outside], table["methods"] = {OUTSIDE: {}}, as_list([*table["methods"], outside])
    table["dataset"] = {dataset: _with_base(dataset, table["dataset"]) for dataset in table["dataset"]}
    for dataset, entry in table["dataset"].items():
        if missing := sorted(Prompts.model_fields.keys() - entry.keys()):
            raise InputError(
                f"Dataset {dataset!r} has no prompts. Use a built-in name ({', '.join(preset['dataset'])}), "
                f"or give {', '.join(missing)} under [dataset.{dataset}] in a --config file."
            )
    try:
        settings = Settings.model_validate(table)
    except ValidationError as error:
        raise invalid(error) from None
    check_names(settings)
    check_own_files(settings)
    if settings.until == "protect" and settings.adversaries != [PLAIN]:
        raise InputError("--until protect stops before any adversary. Drop it, or --adversary.")
    if _names_metrics(user):
        check_metrics(settings)
    given = options.folders("data").keys()
    if given and not given & {*settings.datasets, *map(settings.family, settings.datasets)}:
        raise InputError(
            f"--dataset {','.join(settings.datasets)} leaves out all that --data gives. Drop one of the two."
        )
    return settings


@cache
def load_preset(name: str) -> Settings:
    return load_settings(Options.of(preset=name))


def preset_names() -> list[str]:
    return sorted(file.stem for file in PRESETS.glob("*.toml"))


def _with_base(name: str, datasets: Table) -> Table:
    if (base := datasets[name].get("variant_of")) is None:
        return datasets[name]
    if base not in (originals := [other for other in datasets if "variant_of" not in datasets[other]]):
        raise unknown("dataset", str(base), originals)
    return datasets[base] | datasets[name]


def _preset_layers(name: str) -> list[Table]:
    table = read_layer(PRESETS / f"{name}.toml")
    return [*_preset_layers(table.pop("extends")), table] if "extends" in table else [table]


def _names_metrics(user: Table) -> bool:
    return user.get("metrics", ["all"]) != ["all"]


def _implied(user: Table, preset: Table, options: Options) -> Table:
    """What the user's choices mean for settings that they left alone."""
    methods, metrics = (own_names(kind, user["method_files"]) for kind in ("method", "metric"))
    stand_in = options.all("records") and (methods or user.get("protected"))
    implied: Table = {"methods": methods if stand_in else preset["methods"] + methods}
    if preset["metrics"] != ["all"]:
        implied["metrics"] = preset["metrics"] + metrics
    if with_folder := [name for name, entry in user.get("dataset", {}).items() if "folder" in entry]:
        implied["datasets"] = with_folder
    if _names_metrics(user):
        implied["skip_unavailable_metrics"] = False
    if "subjects" in user:
        implied["allow_fewer_subjects"] = False
    return implied
