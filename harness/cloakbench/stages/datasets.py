"""Reading a run's subjects into the store."""

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from cloakbench.config.schema import Settings
from cloakbench.data.drawn import DRAWN, DRAWN_SUBJECTS, draw_subject
from cloakbench.data.folders import entries, stem_of, subject_files, subject_folders
from cloakbench.data.images import shorter_side
from cloakbench.data.manifest import Manifest
from cloakbench.data.outside import Change, read_protected, subject_folder
from cloakbench.data.raw import RawDataset, draw_subjects, find_raw
from cloakbench.data.selection import select
from cloakbench.data.subject import PER_ROLE, SubjectImages, read_subject
from cloakbench.errors import InputError, attempt_all
from cloakbench.stages.plan import Dataset, Subject
from cloakbench.store.cache import Cache, Entry
from cloakbench.store.code import data_code
from cloakbench.store.files import key_of
from cloakbench.store.records import Cohort

Reader = Callable[[], SubjectImages]


def check_folder(name: str, settings: Settings) -> None:
    if root := settings.dataset[name].folder:
        entries(root)
    elif (family := settings.family(name)) not in DRAWN:
        raise InputError(f"Dataset {name} needs its folder: add --data {family}=DIR, or try --dataset faces.")


def read_dataset(name: str, settings: Settings, cache: Cache, outside: Collection[str] = ()) -> Dataset:
    """With the images of the other programs that are named in `outside`."""
    entry, skipped = settings.dataset[name], settings.skipped
    readers, origin, manifest = _readers(
        name, settings.model_copy(update={"subjects": skipped + settings.subjects}), cache
    )
    if skipped and len(readers) <= skipped:
        raise InputError(
            f"Development subjects come after the first {skipped}, and {name} has {len(readers)}. "
            "Add subjects, or keep fewer for reporting with --set dev_from=N."
        )
    readers = readers[skipped:]
    if len(readers) < settings.subjects and not settings.allow_fewer_subjects:
        raise InputError(f"Dataset {name} has {len(readers)} subjects, not {settings.subjects}. Lower --subjects.")
    readers, changes, sides = readers[: settings.subjects], defaultdict[str, list[Change]](list), list[int]()

    def store(read: Reader) -> Subject:
        images, pool = read(), entry.pool_size or PER_ROLE
        if len(images.protect) < pool:
            raise InputError(f"The manifest has fewer than {pool} images to select from. Use one made with this pool.")
        chosen, files, theirs = select(images.protect[:pool], PER_ROLE, entry.selection), images.files, {}
        sources = [files.protect[index] if files else Path(f"{index}.png") for index in chosen]
        sides.extend(map(shorter_side, [*sources, *files.reference, *files.support] if files else []))
        for program in outside:
            folder = subject_folder(settings.protected[program], name, images.name, alone=len(readers) == 1)
            # Of a raw dataset's subject, only the chosen files are known.
            others = files.everything if files else []
            pixels, measured = read_protected(folder, images.protect[chosen], sources, None if manifest else others)
            theirs[program] = cache.put(pixels)
            changes[program] += measured
        return Subject(
            dataset=name,
            name=images.name,
            originals=cache.put(images.protect[chosen]),
            references=cache.put(images.reference),
            support=None if images.support is None else cache.put(images.support),
            stems=list(map(stem_of, sources)),
            outside=theirs,
        )

    subjects = attempt_all(store, readers)
    names = [subject.name for subject in subjects]
    if len(set(names)) < len(names):
        raise InputError(f"Two subjects of {name} have the same name, or differ only in its Unicode form. Rename one.")
    pictures = key_of([subject.model_dump(exclude={"stems", "outside"}) for subject in subjects])
    cohort = Cohort(
        pictures=pictures,
        subjects=names,
        prompts=entry.prompts,
        drawn=entry.folder is None,
        faces=entry.faces,
        family=settings.family(name),
        selection=entry.selection,
        pool=entry.pool_size,
        identifier=entry.identifier,
        dev_from=skipped or None,
    )
    first, step = settings.shard or (1, 1)
    return Dataset(
        subjects=subjects[first - 1 :: step],
        cohort=cohort,
        origin=f"{origin}, for development" if skipped else origin,
        manifest=manifest,
        outside={program: _measured(program, subjects, changes[program], settings.size) for program in outside},
        enlarged=sum(side < settings.size for side in sides),
    )


def _measured(program: str, subjects: list[Subject], changes: list[Change], size: int) -> dict[str, Any]:
    resized = [change for change in changes if change.side != size]
    return {
        "pictures": key_of([subject.outside[program] for subject in subjects]),
        "largest_change": max(change.largest for change in changes),
        "resized": len(resized),
        "kept": round(fmean(change.kept for change in resized), 2) if resized else 1,
    }


def require_support(dataset: Dataset, methods: list[str], settings: Settings) -> None:
    needy = [method for method in methods if settings.catalog_entry(method).needs_support]
    if needy and (lacking := [subject for subject in dataset.subjects if subject.support is None]):
        others = ",".join(method for method in methods if method not in needy)
        raise InputError(
            f"{', '.join(needy)} cannot run without {PER_ROLE} support images, which these subjects of "
            f"{lacking[0].dataset} lack: {', '.join(subject.name for subject in lacking)}. Give each {3 * PER_ROLE} "
            f"images, or a set_A beside set_B and set_C{f', or use --method {others}' if others else ''}."
        )


def _readers(name: str, settings: Settings, cache: Cache) -> tuple[list[Reader], str, Manifest | None]:
    """The subjects that there are, where they come from, and for a raw dataset their manifest."""
    entry, size = settings.dataset[name], settings.size
    pool = entry.pool_size or PER_ROLE
    raw = find_raw(entry.folder, entry.layout) if entry.folder else None
    if raw:
        manifest = Manifest.read(entry.manifest) if entry.manifest else _draw(raw, settings, pool, cache)
        readers: list[Reader] = [partial(read_subject, files, size) for files in manifest.files(raw, settings.subjects)]
        how = f"from {entry.manifest.name}" if entry.manifest else f"chosen by seed {settings.seed}"
        return readers, f"{how}, in raw {raw.layout} at {entry.folder}", manifest
    if entry.manifest:
        raise InputError(f"A manifest needs raw VGGFace2 or WikiArt. Give that with --data {name}=DIR.")
    if entry.folder:
        folders = subject_folders(entry.folder)
        return (
            [partial(_read_folder, folder, size, pool) for folder in folders],
            f"of {len(folders)} in {entry.folder}",
            None,
        )
    drawn = range(DRAWN_SUBJECTS)
    return (
        [partial(draw_subject, settings.family(name), index, size, pool) for index in drawn],
        f"of {len(drawn)} drawn ones",
        None,
    )


def _read_folder(folder: Path, size: int, pool: int) -> SubjectImages:
    return read_subject(subject_files(folder, pool), size)


def _draw(raw: RawDataset, settings: Settings, pool: int, cache: Cache) -> Manifest:
    """The search can take minutes, so its result is kept until a folder or one of the chosen files changes."""
    arguments = settings.subjects, settings.size, settings.seed, pool
    tree = [(str(folder), folder.stat().st_mtime_ns) for folder in raw.folders.values()]

    def search() -> Manifest:
        return Manifest.of(raw, draw_subjects(raw, *arguments))

    entry = cache.once("draw", data_code(), [tree, arguments], lambda: Entry(value=search().model_dump()))
    manifest = Manifest.model_validate(entry.value)
    try:
        manifest.files(raw, settings.subjects)
    except InputError:
        return search()
    return manifest
