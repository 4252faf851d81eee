"""Settings are the preset, then the user's files, then the command line."""

import tomllib
from collections.abc import Collection
from functools import cache, reduce
from itertools import product
from pathlib import Path

from pydantic import BaseModel, ValidationError

from cloakbench.catalog import ALIASES, METRICS, PLAIN
from cloakbench.config.adversaries import own_adversaries, resolve_adversaries
from cloakbench.config.methods import OUTSIDE, resolve_methods
from cloakbench.config.names import check_name
from cloakbench.config.options import LISTS, Options, as_list
from cloakbench.config.own_files import described, load_files, own_names
from cloakbench.config.schema import DatasetSettings, ModelSettings, Prompts, SampleSettings, Settings, TrainSettings
from cloakbench.config.tables import Table, check_keys, merge, require_table
from cloakbench.errors import InputError, unknown

PRESETS = Path(__file__).parents[1] / "presets"
DEFAULT_PRESET, REAL_MODEL_PRESET = "pocket", "full"
NAMED_TABLES = ("method", "dataset", "adversary", "purifier", "trainer")


def load_settings(options: Options, *, require_preset: bool = False) -> Settings:
    layers = [_read(Path(file).expanduser()) for file in options.all("config")]
    layers += [_tidy(layer, Path.cwd()) for layer in options.layers()]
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

    _check_keys(user)
    table: Table = merge(merge(preset, _implied(user, preset, options)), user) | {"preset": name}
    if table["metrics"] == ["all"]:
        table["metrics"] = [name for name, entry in METRICS.items() if not described(entry.own)]
    table |= resolve_adversaries(table, preset)
    table["method"] = resolve_methods([layer.get("method", {}) for layer in preset_layers + layers])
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
    _check_names(settings)
    if settings.until == "protect" and settings.adversaries != [PLAIN]:
        raise InputError("--until protect stops before any adversary. Drop it, or --adversary.")
    if _names_metrics(user):
        _check_metrics(settings)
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


def invalid(error: ValidationError, prefix: str = "") -> InputError:
    lines = []
    for problem in error.errors():
        key = ".".join(part for part in problem["loc"] if isinstance(part, str))
        reason = problem["msg"].removeprefix("Value error, ")
        what = f"Setting {prefix}{key} = {problem['input']!r}" if key else f"Settings {prefix}*"
        lines.append(f"{what}: {reason[0].lower()}{reason[1:]}.")
    return InputError("\n".join(lines))


def _preset_layers(name: str) -> list[Table]:
    table = _read(PRESETS / f"{name}.toml")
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


def _read(file: Path) -> Table:
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the config {file}: {error.strerror}. Check --config.") from None
    except UnicodeDecodeError:
        raise InputError(f"The config {file} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The config {file} is not valid TOML: {error}.") from None
    return _tidy(table, file.absolute().parent)


def _tidy(table: Table, base: Path) -> Table:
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


def _check_keys(user: Table) -> None:
    sections: dict[str, type[BaseModel]] = {"model": ModelSettings, "train": TrainSettings, "sample": SampleSettings}
    check_keys("", user, [*Settings.model_fields, "purifier", "trainer"])
    for name, section in sections.items():
        check_keys(f"{name}.", user.get(name, {}), section.model_fields)
    for name, entry in user.get("dataset", {}).items():
        check_keys(f"dataset.{name}.", entry, DatasetSettings.model_fields)


def _check_names(settings: Settings) -> None:
    selections: list[tuple[str, list[str], Collection[str]]] = [
        ("method", settings.methods, settings.method),
        ("dataset", settings.datasets, settings.dataset),
        ("metric", settings.metrics, METRICS),
    ]
    selections += [
        ("dataset", list(entry["prompts"]), settings.dataset) for entry in settings.method.values() if "train" in entry
    ]
    for kind, names, known in selections:
        for name in names:
            if name not in known:
                raise unknown(kind, name, known)
    for name in settings.dataset:
        check_name("dataset", name)


def _check_metrics(settings: Settings) -> None:
    """Those that the user named must be within the run's reach."""
    if beyond := sorted(set(settings.metrics) - set(settings.active_metrics)):
        raise InputError(f"--until protect generates no images to measure {', '.join(beyond)} on. Drop one of the two.")
    measured = {metric for dataset in settings.datasets for metric in settings.metrics_of(dataset)}
    if idle := sorted(set(settings.metrics) - measured):
        raise InputError(
            f"No selected dataset is of faces, so {', '.join(idle)} cannot be measured. If {settings.datasets[0]} is, "
            f"add --set dataset.{settings.datasets[0]}.faces=true."
        )
