"""`cloakbench protect`: protect a folder of pictures."""

import os
import shutil
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np

from cloakbench.config.load import load_settings
from cloakbench.config.options import Options
from cloakbench.config.schema import Settings
from cloakbench.data.folders import files_under, images_in, is_image, name_of
from cloakbench.data.images import READABLE, Pixels, load_image, png_bytes, shorter_side
from cloakbench.data.subject import PER_ROLE
from cloakbench.diffusion.checkpoint import check_source, locate
from cloakbench.errors import BrokenRun, InputError, attempt_all
from cloakbench.stages.checks import check_method
from cloakbench.stages.method import ConfiguredMethod, check_budget
from cloakbench.stages.preflight import resolve_device
from cloakbench.stages.priors import Priors
from cloakbench.stages.progress import Progress
from cloakbench.store.cache import Cache
from cloakbench.store.files import require_writable, write_atomically


def protect_folder(folder: Path, out: Path, support_folder: Path | None, options: Options) -> None:
    settings = load_settings(options, require_preset=True)
    name, budget, dataset = _choices(settings, options)
    if folder.is_file():
        raise InputError(f"{folder} is a file. Put the pictures to protect in a folder, and give that.")
    files = list(files_under(folder))
    outputs = _output_names(folder, [file for file in files if is_image(file)], out)
    support_files = _support_files(support_folder, name, settings) if support_folder else []
    _spare_inputs([*outputs, *support_files], outputs.values(), out)
    check_source(settings.model)
    device, settings = resolve_device(settings)
    method = ConfiguredMethod(name, dataset, settings)
    method.validate()
    print(f"Reading {_count(len(outputs) + len(support_files), 'image')}.", flush=True)
    attempt_all(lambda file: load_image(file, settings.size).shape, [*outputs, *support_files])
    support = np.stack([load_image(file, settings.size) for file in support_files]) if support_files else None
    checkpoint = locate(settings.model)

    from cloakbench.diffusion.device import take
    from cloakbench.diffusion.hardware import Hardware
    from cloakbench.diffusion.load import load_model

    require_writable(out, "--out")
    take(device, settings.threads, workers=1)
    model = load_model(checkpoint, device, Hardware.of(settings))
    check_method(method, model, device)
    prompt = next(iter(method.prompts.values()))
    print(f"Attacking {checkpoint.name} with {name} at budget {budget}, prompt {prompt!r}, on {device}.")
    print(f"Images are centre-cropped and resized: the output is {settings.size}×{settings.size} px.")
    if small := [file for file in outputs if shorter_side(file) < settings.size]:
        print(f"Enlarging {_count(len(small), 'image')} smaller than that, such as {name_of(small[0])}.")
    if support is None and settings.catalog_entry(name).needs_support:
        print("Without --support=DIR, the surrogate trains on the clean images that it is to protect.")
    if skipped := [file for file in files if file not in outputs]:
        print(f"Skipping {_count(len(skipped), 'file')} of another type, such as {name_of(skipped[0])}. {READABLE}")

    progress, done = Progress(lambda line: print(line, flush=True)), 0
    # What is done so far, so that the same command resumes.
    cache = Cache(unfinished := out / ".cloakbench-unfinished")
    model_key = [[cache.file_hash(file) for file in checkpoint.files], checkpoint.prediction, device.partition(":")[0]]
    priors = Priors(settings, cache, progress, lambda: model, model_key)
    for group in _groups(outputs):
        images = {name_of(outputs[file]): load_image(file, settings.size) for file in group}
        subject = "/".join(name_of(Path(part)) for part in outputs[group[0]].parent.parts)
        helpers = np.stack(list(images.values())) if support is None else support
        digest = method.protect(subject, images, helpers, budget, priors).images
        assert digest
        for file, original, image in zip(group, images.values(), cache.get(digest), strict=True):
            _save(original, image, budget, out, outputs[file])
        done += len(group)
        progress.say(f"{done}/{len(outputs)} images")
    shutil.rmtree(unfinished, ignore_errors=True)
    print(f"Wrote {out / 'protected'}, and the unprotected crops to {out / 'clean'}.")
    if settings.caveat:
        print(f"{settings.caveat} These images are protected against {checkpoint.name} only.")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _support_files(folder: Path, method: str, settings: Settings) -> list[Path]:
    if not settings.catalog_entry(method).needs_support:
        raise InputError(f"{method} uses no support images. Leave out --support.")
    if not (files := images_in(folder)):
        raise InputError(f"{folder} holds no images. Give --support a folder of other pictures of the same subject.")
    return files


def _choices(settings: Settings, options: Options) -> tuple[str, int, str]:
    if len(settings.methods) > 1 or len(settings.budgets) > 1:
        raise InputError("Choose one method and one budget, such as --method mist --budget 8.")
    if options.all("dataset") and len(settings.datasets) > 1:
        raise InputError("Choose one dataset to take the prompts from: --dataset faces or --dataset paintings.")
    return settings.methods[0], settings.budgets[0], settings.datasets[0]


def _output_names(folder: Path, files: list[Path], out: Path) -> dict[Path, Path]:
    """Each image's place under OUT/clean and OUT/protected."""
    if not files:
        raise InputError(f"{folder} holds no images. {READABLE}")
    if out.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{out} is inside {folder}, so its images would be protected again. Choose another --out.")
    outputs = {file: file.relative_to(folder).with_suffix(".png") for file in files}
    taken: dict[str, Path] = {}
    for file, name in outputs.items():
        # Some file systems ignore case and Unicode form.
        other = taken.setdefault(f"{name.parent}/{name_of(name)}".casefold(), file)
        if other != file:
            raise InputError(f"{other} and {file} would both be written as {name}. Rename one.")
    return outputs


def _spare_inputs(inputs: list[Path], names: Collection[Path], out: Path) -> None:
    """Files are compared by identity, since links and a file system that ignores case give one file many paths."""

    def identity(file: Path) -> tuple[int, int]:
        status = file.stat()
        return status.st_dev, status.st_ino

    known = {identity(file): file for file in inputs if os.access(file, os.F_OK)}
    for target in (out / kind / name for kind in ("clean", "protected") for name in names):
        if os.access(target, os.F_OK) and (file := known.get(identity(target))):
            raise InputError(f"Writing {target} would overwrite an input, {file}. Choose another --out.")


def _groups(outputs: dict[Path, Path]) -> list[list[Path]]:
    """A few images of one folder at a time, so that memory does not grow with their number."""
    folders = defaultdict(list)
    for file, name in outputs.items():
        folders[name.parent].append(file)
    return [files[i : i + PER_ROLE] for files in folders.values() for i in range(0, len(files), PER_ROLE)]


def _save(original: Pixels, protected: Pixels, budget: int, out: Path, name: Path) -> None:
    clean_file, protected_file = out / "clean" / name, out / "protected" / name
    write_atomically(clean_file, png_bytes(original))
    write_atomically(protected_file, png_bytes(protected))
    try:
        check_budget(load_image(protected_file, len(original)), load_image(clean_file, len(original)), budget)
    except BrokenRun:
        protected_file.unlink()
        raise
