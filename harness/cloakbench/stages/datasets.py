"""Reading a run's subjects into the store."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from cloakbench.config.schema import Settings
from cloakbench.data.drawn import DRAWN, DRAWN_SUBJECTS, draw_subject
from cloakbench.data.folders import entries, subject_files, subject_folders
from cloakbench.data.manifest import Manifest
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


def read_dataset(name: str, settings: Settings, cache: Cache) -> Dataset:
    entry = settings.dataset[name]
    readers, origin, manifest = _readers(name, settings, cache)
    if len(readers) < settings.subjects and not settings.allow_fewer_subjects:
        raise InputError(f"Dataset {name} has {len(readers)} subjects, not {settings.subjects}. Lower --subjects.")

    def store(read: Reader) -> Subject:
        images, pool = read(), entry.pool_size or PER_ROLE
        if len(images.protect) < pool:
            raise InputError(f"The manifest has fewer than {pool} images to select from. Use one made with this pool.")
        return Subject(
            dataset=name,
            name=images.name,
            originals=cache.put(select(images.protect[:pool], PER_ROLE, entry.selection)),
            references=cache.put(images.reference),
            support=None if images.support is None else cache.put(images.support),
        )

    subjects = attempt_all(store, readers[: settings.subjects])
    names = [subject.name for subject in subjects]
    if len(set(names)) < len(names):
        raise InputError(f"Two subjects of {name} have the same name, or differ only in its Unicode form. Rename one.")
    pictures = key_of([subject.model_dump() for subject in subjects])
    cohort = Cohort(
        pictures=pictures,
        subjects=names,
        prompts=entry.prompts,
        drawn=entry.folder is None,
        faces=entry.faces,
        family=settings.family(name),
        selection=entry.selection,
        pool=entry.pool_size,
    )
    first, step = settings.shard or (1, 1)
    return Dataset(subjects=subjects[first - 1 :: step], cohort=cohort, origin=origin, manifest=manifest)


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
