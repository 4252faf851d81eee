"""Settings are the preset, then the user's files, then the command line."""

import tomllib
from collections.abc import Collection
from functools import cache, reduce
from itertools import product
from pathlib import Path

from pydantic import BaseModel, ValidationError

from cloakbench.catalog import ADVERSARIES, ALIASES, METRICS
from cloakbench.config.methods import check_name, resolve_methods
from cloakbench.config.options import LISTS, Options, as_list, pair
from cloakbench.config.schema import DatasetSettings, ModelSettings, Prompts, SampleSettings, Settings, TrainSettings
from cloakbench.config.tables import Table, check_keys, merge, require_table
from cloakbench.errors import InputError, unknown

PRESETS = Path(__file__).parents[1] / "presets"
DEFAULT_PRESET, REAL_MODEL_PRESET = "pocket", "full"


def load_settings(options: Options, *, require_preset: bool = False) -> Settings:
    layers = [_read(Path(file).expanduser()) for file in options.all("config")]
    layers += [_tidy(layer, Path.cwd()) for layer in options.layers()]
    user = reduce(merge, layers)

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
    preset = reduce(merge, preset_layers)

    _check_keys(user)
    table: Table = merge(merge(preset, _implied(user)), user) | {"preset": name}
    table["method"] = resolve_methods([layer.get("method", {}) for layer in preset_layers + layers])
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
    if _names_metrics(user):
        _check_metrics(settings)
    given = {pair("--data", text)[0].lower() for text in options.all("data")}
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
    return user.get("metrics", list(METRICS)) != list(METRICS)


def _implied(user: Table) -> Table:
    """What the user's choices mean for settings that they left alone."""
    implied: Table = {}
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
    for key in ("model", "train", "sample", "method", "dataset"):
        require_table(table.get(key, {}), key)
    for key in ("method", "dataset"):
        for name in table.get(key, {}):
            require_table(table[key][name], f"{key}.{name}")

    for key in table.keys() & LISTS.values():
        table[key] = as_list(table[key])
    if table.get("metrics") == ["all"]:
        table["metrics"] = list(METRICS)
    if "methods" in table:
        table["methods"] = as_list([ALIASES.get(name, name) for name in table["methods"]])

    def anchored(text: object) -> Path:
        return (base / Path(str(text)).expanduser()).resolve()

    for section, key in [(table, "weights"), *product(table.get("dataset", {}).values(), ("folder", "manifest"))]:
        if key in section:
            section[key] = anchored(section[key])
    model = table.get("model", {})
    for key in model.keys() & {"source", "layout"}:
        # Whatever is not on disk may be a hub id. Links are kept, as the name may be all that tells a file's format.
        if model[key] and anchored(model[key]).exists():
            model[key] = str(base / Path(str(model[key])).expanduser())
    return table


def _check_keys(user: Table) -> None:
    sections: dict[str, type[BaseModel]] = {"model": ModelSettings, "train": TrainSettings, "sample": SampleSettings}
    check_keys("", user, Settings.model_fields)
    for name, section in sections.items():
        check_keys(f"{name}.", user.get(name, {}), section.model_fields)
    for name, entry in user.get("dataset", {}).items():
        check_keys(f"dataset.{name}.", entry, DatasetSettings.model_fields)


def _check_names(settings: Settings) -> None:
    selections: list[tuple[str, list[str], Collection[str]]] = [
        ("method", settings.methods, settings.method),
        ("dataset", settings.datasets, settings.dataset),
        ("adversary", settings.adversaries, ADVERSARIES),
        ("metric", settings.metrics, METRICS),
    ]
    selections += [("dataset", list(entry.get("prompts", {})), settings.dataset) for entry in settings.method.values()]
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
