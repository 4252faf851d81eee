"""The command-line options, declared once for pytest and for `cloakbench`."""

import argparse
import tomllib
from copy import copy
from pathlib import Path
from typing import Any

from cloakbench.config.tables import Table
from cloakbench.errors import InputError, unknown

# Flag: its placeholder and its help. Those with a placeholder take one value and may be repeated.
SETTINGS_OPTIONS = {
    "--preset": ("NAME", "complete settings to start from: pocket, full or paper"),
    "--config": ("FILE", "a TOML file of settings, over the preset's"),
    "--set": ("KEY=VALUE", "one setting, over the file's; e.g. train.steps=20"),
    "--method": ("A,B", "the methods to run"),
    "--dataset": ("A,B", "the datasets to run, whose prompts are used"),
    "--budget": ("4,8", "largest changes, in 8-bit levels from 0 to 255"),
    "--seed": ("N", "the run's seed"),
    "--model": ("ID_OR_PATH", "an SD 1.x or 2.x hub id, diffusers folder or safetensors file; implies --preset full"),
    "--method-file": ("FILE", "a Python file with your own methods, metrics or purifiers"),
}
EXPERIMENT_OPTIONS = SETTINGS_OPTIONS | {
    "--adversary": ("A,B", "how the images are misused, such as dreambooth, jpeg75, lora, or the group standard"),
    "--subjects": ("N", "the first N subjects of each dataset"),
    "--split": ("dev", "take development subjects, which are not among the reported ones"),
    "--data": ("NAME=DIR", "the folder for a dataset; only such datasets then run"),
    "--metrics": ("A,B", "the metrics to measure, or all"),
    "--until": ("protect", "stop before fine-tuning"),
}
REPORT_OPTIONS = {
    "--store": ("DIR", "where the cache and the records are (default: .cloakbench)"),
    "--report-dir": ("DIR", "where index.html and results.csv go (default: reports/<preset>)"),
    "--records": ("NAME=DIR", "another lab's store, whose cells stand in for those not run here"),
    "--baseline": ("FILE", "fail the cells that have moved from this baseline"),
    "--save-baseline": ("FILE", "write the selected cells to this baseline"),
    "--publish-images": ("", "put the pictures of your own folders in the report, unprotected originals included"),
}
RUN_OPTIONS = {
    "--protected": ("NAME=DIR", "score the images that another program has protected"),
    "--calibrate-baseline": ("FILE", "repeat a baseline's run in an empty store, and tolerate the differences"),
    "--shard": ("K/N", "take every Nth subject, from the Kth"),
    "--estimate": ("", "print the time, memory and disk that the run would take, and stop"),
}
OPTIONS = EXPERIMENT_OPTIONS | REPORT_OPTIONS | RUN_OPTIONS
BASELINE_OPTIONS = ("baseline", "save-baseline", "calibrate-baseline")

LISTS = {
    "method": "methods",
    "dataset": "datasets",
    "budget": "budgets",
    "adversary": "adversaries",
    "metrics": "metrics",
}


def argument(flag: str) -> dict[str, Any]:
    """The keywords that declare `flag` to argparse or pytest."""
    metavar, text = OPTIONS[flag]
    kind = {"action": "append", "metavar": metavar} if metavar else {"action": "store_true"}
    return kind | {"dest": f"cloakbench{flag}", "help": text}


class Options:
    """The values given on a command line, by the flag's name without its dashes."""

    def __init__(self, namespace: argparse.Namespace) -> None:
        self.given: dict[str, list[str]] = {
            flag[2:]: values for flag in OPTIONS if (values := getattr(namespace, f"cloakbench{flag}", None))
        }
        self.estimate = bool(self.given.pop("estimate", False))
        self.publish_images = bool(self.given.pop("publish-images", False))
        for name, values in self.given.items():
            if not all(value.strip() for value in values):
                raise InputError(f"--{name} is empty. Write --{name}={OPTIONS[f'--{name}'][0]}, or leave it out.")

    @classmethod
    def of(cls, **given: object) -> "Options":
        """From keywords, such as `method_file="mine.py"` or `budget=[4, 8]`."""
        namespace = argparse.Namespace()
        for name, value in given.items():
            if (flag := f"--{name.replace('_', '-')}") not in OPTIONS:
                raise unknown("option", name, [known[2:].replace("-", "_") for known in OPTIONS])
            values = value if isinstance(value, list | tuple) else [] if value is None else [value]
            setattr(namespace, argument(flag)["dest"], list(map(str, values)) if OPTIONS[flag][0] else value)
        return cls(namespace)

    def all(self, name: str) -> list[str]:
        return self.given.get(name, [])

    def last(self, name: str) -> str | None:
        return self.given[name][-1] if name in self.given else None

    def file(self, name: str) -> Path | None:
        return Path(text).expanduser().absolute() if (text := self.last(name)) else None

    @property
    def store(self) -> Path:
        return self.file("store") or Path(".cloakbench").absolute()

    def report_dir(self, preset: str) -> Path:
        return self.file("report-dir") or Path("reports", preset).absolute()

    def folders(self, name: str) -> dict[str, Path]:
        """Of an option that takes NAME=DIR."""
        pairs = [pair(f"--{name}", text) for text in self.all(name)]
        folders = {key.lower(): Path(folder).expanduser().absolute() for key, folder in pairs}
        if len(folders) < len(pairs):
            raise InputError(f"--{name} gives one name two folders. Give each folder its own name.")
        return folders

    def without(self, *names: str) -> "Options":
        fewer = copy(self)
        fewer.given = {name: values for name, values in self.given.items() if name not in names}
        return fewer

    def layers(self) -> list[Table]:
        """These options as tables of settings, later ones winning."""
        named: Table = {key: ",".join(self.all(name)) for name, key in LISTS.items() if name in self.given}
        named |= {
            name: _value(text) for name in ("seed", "subjects", "split", "until", "shard") if (text := self.last(name))
        }
        if source := self.last("model"):
            named["model"] = {"source": source}
        if files := self.all("method-file"):
            named["method_files"] = files
        if given := self.folders("protected"):
            named["protected"] = given
        if folders := self.folders("data"):
            named["dataset"] = {name: {"folder": folder} for name, folder in folders.items()}
            named.setdefault("datasets", ",".join(named["dataset"]))
        return [*(_setting(*pair("--set", text)) for text in self.all("set")), named]


def as_list(value: object) -> list[str]:
    """A TOML list or "A, B" as lower-case items, without repeats."""
    items = value if isinstance(value, list) else str(value).split(",")
    return list(dict.fromkeys(text for item in items if (text := str(item).strip().lower())))


def pair(flag: str, text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    if not (key.strip() and value):
        raise InputError(f"{flag} takes {OPTIONS[flag][0] if flag in OPTIONS else 'KEY=VALUE'}, not {text!r}.")
    return key.strip(), value


def _setting(key: str, text: str) -> Table:
    table = _value(text)
    for part in reversed(key.split(".")):
        table = {part: table}
    return table


def _value(text: str) -> Any:
    """A TOML value, or else plain text, so that strings need no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
