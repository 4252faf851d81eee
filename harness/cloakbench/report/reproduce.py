"""The command that gives a leaderboard's results again. It is worked out from the records, so it holds no path."""

import json
import shlex
from pathlib import Path
from typing import Any

from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.catalog import CONTROLS, METRICS, PLAIN
from cloakbench.config.load import load_preset, preset_names
from cloakbench.config.methods import OUTSIDE, base_of
from cloakbench.config.tables import differences, flatten


def command(board: Leaderboard) -> str | None:
    """None for results that were made elsewhere."""
    if board.preset not in preset_names():
        return None
    preset, cells = load_preset(board.preset), [row.cell for row in board.rows if row.cell.method not in CONTROLS]
    cohorts = {name: board.view.cohorts[name] for name in board.datasets}
    selection = {key: sorted({getattr(cell, key) for cell in cells}) for key in ("method", "dataset", "budget")}
    outside = [name for name in selection["method"] if OUTSIDE in board.view.methods[name]]
    selection["budget"] = sorted({cell.budget for cell in cells if cell.method not in outside}) or selection["budget"]
    adversaries = sorted({cell.adversary for cell in cells} - {PLAIN})
    if adversaries:
        selection["adversary"] = sorted({cell.adversary for cell in cells})
    options = [["--preset", board.preset], *([f"--{key}", ",".join(map(str, v))] for key, v in selection.items())]
    options += [["--protected", f"{name}=DIR"] for name in outside]
    if any(record.own for row in board.rows for record in row.records):
        options.append(["--method-file=FILE"])
    if dev_from := max((cohort.dev_from or 0 for cohort in cohorts.values()), default=0):
        options.append(["--split", "dev", "--set", f"dev_from={dev_from}"])
    counts = {len(cohort.subjects) for cohort in cohorts.values()}
    options.append(["--subjects", str(max(counts, default=1))])
    measured = [name for name in board.metrics if any(name in row.scores for row in board.rows)] or board.metrics
    options.append(["--metrics", ",".join(measured)])
    if not any(METRICS[name].kind == "generation" for name in measured):
        options.append(["--until", "protect"])

    usual = flatten(preset.shared)
    actual = flatten({key: board.setup[key] for key in preset.shared if key in board.setup})
    if len(counts) > 1:
        actual["allow_fewer_subjects"] = True
    for name in adversaries:
        recipe = dict(board.view.adversaries[name])
        if victim := recipe.pop("victim"):
            recipe["model"] = {"source": victim["name"] if victim["revision"] else f"PATH_TO/{victim['name']}"}
        usual |= flatten(preset.recipe(name) if name in preset.adversary else {}, f"adversary.{name}.")
        actual |= flatten(recipe, f"adversary.{name}.")
    for name in (name for name in selection["method"] if name not in outside):
        settings = board.view.methods[name]
        usual |= flatten(preset.method.get(name) or preset.method.get(base_of(name, settings), {}), f"method.{name}.")
        actual |= flatten(settings, f"method.{name}.")
    # A variant inherits what the command says of its method, so it has to say all its own settings.
    usual = {key: value for key, value in usual.items() if not _is_of_variant(key, board)}
    for name, cohort in cohorts.items():
        if known := preset.dataset.get(name):
            usual |= flatten(known.prompts | {"faces": known.faces, "selection": "first"}, f"dataset.{name}.")
        own: dict[str, Any] = {"faces": cohort.faces, "selection": cohort.selection, "pool": cohort.pool}
        usual[f"dataset.{name}.identifier"], own["identifier"] = "sks", cohort.identifier
        own["variant_of"] = cohort.family if cohort.family != name else None
        actual |= flatten(cohort.prompts | own, f"dataset.{name}.")
        if not cohort.drawn:
            options.append(["--data", f"{name}=DIR"])
    options += _model(board.setup["model"], Path(preset.model.source))
    changed = {key: new for key, (_, new) in differences(usual, actual).items() if new is not None}
    options += [["--set", f"{key}={json.dumps(value, ensure_ascii=False)}"] for key, value in changed.items()]
    return " \\\n  ".join(["cloakbench run", *map(shlex.join, options)])


def _is_of_variant(key: str, board: Leaderboard) -> bool:
    section, _, rest = key.partition(".")
    return section == "method" and "variant_of" in board.view.methods[rest.partition(".")[0]]


def _model(model: dict[str, Any], presets_own: Path) -> list[list[str]]:
    if model.get("revision"):
        return [[f"--model={model['name']}"], ["--set", f'model.revision="{model["revision"]}"']]
    if model["name"] == presets_own.name and presets_own.is_absolute():
        return []
    return [[f"--model=PATH_TO/{model['name']}"], ["--set", f"model.prediction={model.get('prediction')}"]]
