"""`cloakbench fetch`: download all that a preset needs, for nodes without a network."""

from pathlib import Path

from huggingface_hub import constants

from cloakbench.catalog import PURIFIERS
from cloakbench.config.load import load_settings
from cloakbench.config.options import Options
from cloakbench.config.schema import ModelSettings, Settings
from cloakbench.data.checksum import sha256_of
from cloakbench.diffusion.checkpoint import locate
from cloakbench.errors import InputError
from cloakbench.metrics.weights import WEIGHTS, WeightFile, find_file, torch_cache, weights_of
from cloakbench.stages.measurable import check_weights_folder, wanted_metrics

LICENCE = (
    "Several metrics run on pyiqa, which is licensed for non-commercial use only (PolyForm Noncommercial 1.0.0). "
    "The weights have their publishers' own terms."
)


def fetch_all(options: Options) -> int:
    """Returns the exit status: 1 if anything is missing or wrong."""
    settings = load_settings(options)
    check_weights_folder(settings)
    print(LICENCE)
    metrics = wanted_metrics(settings, settings.datasets)
    users = {w: [m for m in metrics if w in weights_of(m)] for metric in metrics for w in weights_of(metric)}
    adversaries = [settings.adversary[name] for name in settings.adversaries]
    for purifier in filter(None, (adversary.purifier for adversary in adversaries)):
        users |= {WEIGHTS[name]: [purifier] for name in PURIFIERS[purifier].weights}
    problems = sum(map(_fetch_model, filter(None, [settings.model, *(adversary.model for adversary in adversaries)])))
    files = {weight: _fetch_weights(weight, names, settings) for weight, names in users.items()}
    missing = [weight for weight, file in files.items() if file is None]
    # The last metric of each set of files stands for the others.
    for weights, metric in {tuple(weights_of(metric)): metric for metric in metrics}.items():
        if weights and not set(weights) & set(missing):
            problems += _verify(metric, [file for weight in weights if (file := files[weight])])

    for weight in users.keys() - {weight for metric in metrics for weight in weights_of(metric)}:
        if (file := files[weight]) and sha256_of(file) != weight.sha256:
            print(
                f"WRONG    {', '.join(users[weight])}\n         {file} does not hold the published weights; delete it."
            )
            problems += 1

    if missing and not settings.weights:
        print("\nDIR is a folder of your choice. Name it here and in runs with --set weights=DIR.")
    if problems or missing:
        print(f"\nPreset {settings.preset} is not ready: {problems + len(missing)} missing or wrong.")
        return 1
    print(f"\nPreset {settings.preset} is ready. A node without a network needs the same files under")
    print(f"  {constants.HF_HUB_CACHE} (HF_HUB_CACHE) and\n  {torch_cache().parents[1]} (TORCH_HOME).")
    return 0


def _fetch_model(model: ModelSettings) -> int:
    try:
        checkpoint = locate(model)
    except InputError as error:
        print(f"MISSING  model\n         {error}")
        return 1
    print(f"ok       model: {checkpoint.single_file or checkpoint.layout}")
    return 0


def _fetch_weights(weight: WeightFile, metrics: list[str], settings: Settings) -> Path | None:
    if file := find_file(weight, settings.weights):
        print(f"ok       {', '.join(metrics)}: {file}", flush=True)
    else:
        print(f"MISSING  {', '.join(metrics)}\n         save {weight.url}")
        print(f"         as {Path(settings.weights or 'DIR', weight.name)}", flush=True)
    return file


def _verify(metric: str, files: list[Path]) -> int:
    from cloakbench.metrics.build import verify

    try:
        verify(metric, files)
    except InputError as error:
        print(f"WRONG    {metric}\n         {error}")
        return 1
    return 0
