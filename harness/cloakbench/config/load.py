"""Settings are the preset, then the user's files, then the command line."""

import re
import tomllib
from collections.abc import Collection
from functools import reduce
from pathlib import Path

from pydantic import BaseModel, ValidationError

from cloakbench.catalog import ADVERSARIES, METHODS, METRICS
from cloakbench.config.options import LISTS, Options, Table, as_list
from cloakbench.config.schema import DatasetSettings, ModelSettings, SampleSettings, Settings, TrainSettings
from cloakbench.errors import InputError, unknown

PRESETS = Path(__file__).parents[1] / "presets"
DEFAULT_PRESET, REAL_MODEL_PRESET = "pocket", "full"


def load_settings(options: Options, *, require_preset: bool = False) -> Settings:
    layers = [_read(Path(file).expanduser()) for file in options.all("config")]
    layers += [_tidy(layer, Path.cwd()) for layer in options.layers()]
    user = reduce(_merge, layers)

    presets = sorted(file.stem for file in PRESETS.glob("*.toml"))
    name = options.last("preset") or user.get("preset")
    if name is None and "source" in user.get("model", {}):
        name = REAL_MODEL_PRESET
    if name is None and require_preset:
        raise InputError(
            f"Name the model to protect against: --model=ID_OR_PATH, or --preset {REAL_MODEL_PRESET} for "
            f"Stable Diffusion 2.1. --preset {DEFAULT_PRESET} only tries the command out, and protects nobody."
        )
    name = str(name or DEFAULT_PRESET).lower()
    if name not in presets:
        raise unknown("preset", name, presets)
    preset = _merge(_read(PRESETS / "shared" / "base.toml"), _read(PRESETS / f"{name}.toml"))

    _check_keys(user, preset)
    table: Table = _merge(_merge(preset, _implied(user)), user) | {"preset": name}
    for dataset, entry in table["dataset"].items():
        if missing := sorted(DatasetSettings.model_fields.keys() - {"folder"} - entry.keys()):
            raise InputError(
                f"Dataset {dataset!r} has no prompts. Use a built-in name ({', '.join(preset['dataset'])}), "
                f"or give {', '.join(missing)} under [dataset.{dataset}] in a --config file."
            )
    try:
        settings = Settings.model_validate(table)
    except ValidationError as error:
        raise invalid(error) from None
    _check_names(settings)
    beyond = sorted(set(settings.metrics) - set(settings.active_metrics))
    if beyond and settings.metrics != list(METRICS):
        raise InputError(f"--until protect generates no images to measure {', '.join(beyond)} on. Drop one of the two.")
    return settings


def invalid(error: ValidationError, prefix: str = "") -> InputError:
    lines = []
    for problem in error.errors():
        key = ".".join(part for part in problem["loc"] if isinstance(part, str))
        reason = problem["msg"].removeprefix("Value error, ")
        lines.append(f"Setting {prefix}{key} = {problem['input']!r}: {reason[0].lower()}{reason[1:]}.")
    return InputError("\n".join(lines))


def _implied(user: Table) -> Table:
    """What the user's choices mean for settings that they left alone."""
    implied: Table = {}
    if with_folder := [name for name, entry in user.get("dataset", {}).items() if "folder" in entry]:
        implied["datasets"] = with_folder
    if "metrics" in user:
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
        _require_table(table, key, key)
    for key in ("method", "dataset"):
        for name in table.get(key, {}):
            _require_table(table[key], name, f"{key}.{name}")

    for key in table.keys() & LISTS.values():
        table[key] = as_list(table[key])
    if table.get("metrics") == ["all"]:
        table["metrics"] = list(METRICS)

    def anchored(text: object) -> Path:
        return (base / Path(str(text)).expanduser()).resolve()

    for section, key in [(table, "weights"), *((entry, "folder") for entry in table.get("dataset", {}).values())]:
        if key in section:
            section[key] = anchored(section[key])
    model = table.get("model", {})
    for key in model.keys() & {"source", "layout"}:
        # Whatever is not on disk may be a hub id. Links are kept, as the name may be all that tells a file's format.
        if model[key] and anchored(model[key]).exists():
            model[key] = str(base / Path(str(model[key])).expanduser())
    return table


def _require_table(table: Table, key: str, path: str) -> None:
    if not isinstance(table.get(key, {}), dict):
        hint = {"model": " To choose the model, set model.source.", "method": " To select methods, set methods."}
        hint["dataset"] = " To select datasets, set datasets."
        raise InputError(f"Setting {path} is a table of settings, not {table[key]!r}.{hint.get(path, '')}")


def _merge(under: Table, over: Table) -> Table:
    return under | {
        key: _merge(under[key], value) if isinstance(value, dict) and isinstance(under.get(key), dict) else value
        for key, value in over.items()
    }


def _check_keys(user: Table, preset: Table) -> None:
    def check(prefix: str, table: Table, known: Collection[str]) -> None:
        for key in table.keys() - set(known):
            raise unknown("setting", prefix + key, [prefix + name for name in known])

    sections: dict[str, type[BaseModel]] = {"model": ModelSettings, "train": TrainSettings, "sample": SampleSettings}
    check("", user, Settings.model_fields)
    for name, section in sections.items():
        check(f"{name}.", user.get(name, {}), section.model_fields)
    for name, entry in user.get("dataset", {}).items():
        check(f"dataset.{name}.", entry, DatasetSettings.model_fields)
    check("method.", user.get("method", {}), preset["method"])
    for name, entry in user.get("method", {}).items():
        check(f"method.{name}.", entry, preset["method"][name])


def _check_names(settings: Settings) -> None:
    selections: list[tuple[str, list[str], Collection[str]]] = [
        ("method", settings.methods, METHODS),
        ("dataset", settings.datasets, settings.dataset),
        ("adversary", settings.adversaries, ADVERSARIES),
        ("metric", settings.metrics, METRICS),
    ]
    for kind, names, known in selections:
        for name in names:
            if name not in known:
                raise unknown(kind, name, known)
    for name in settings.dataset:
        if not re.fullmatch(r"[a-z0-9_]+", name):
            raise InputError(f"Rename dataset {name!r}: a name holds only lower-case letters, digits and _.")
        for method in METHODS:
            if method in name:
                raise InputError(f"Rename dataset {name!r}: `-k {method}` would select all of its cells.")
