"""`cloakbench export`: a recorded cell's images as files, in the layout that `--protected` reads."""

from pathlib import Path

from cloakbench.analysis.merge import last_run, selected
from cloakbench.catalog import CONTROLS
from cloakbench.config.options import Options
from cloakbench.data.images import png_bytes
from cloakbench.errors import InputError
from cloakbench.store.cache import Cache
from cloakbench.store.files import require_writable, write_atomically


def export_cell(options: Options, out: Path, setup: str | None) -> int:
    recorded, _, left_out = last_run(options.store, setup, options.last("split") or "report")
    if left_out:
        print(left_out)
    shown = selected(recorded, options)
    records = {(r.cell.dataset, r.subject): r for r in shown if r.cell.method not in CONTROLS and not r.failure}
    if len({(r.cell.method, r.cell.budget) for r in shown if r.cell.method not in CONTROLS}) != 1 or not records:
        raise InputError("Choose one recorded method and budget, such as --method mist --budget 8.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not empty. Choose another --out.")
    require_writable(out, "--out")
    cache, several = Cache(options.store), len({dataset for dataset, _ in records}) > 1
    for (dataset, subject), record in records.items():
        for role, kind in (("original", "clean"), ("protected", "protected")):
            if (images := cache.find(record.images[role])) is None:
                raise InputError(f"The cache no longer has {subject}'s images. Run {record.cell.id} again.")
            for stem, image in zip(record.stems or map(str, range(len(images))), images, strict=True):
                file = out / kind / (dataset if several else "") / subject / f"{stem}.png"
                if not file.resolve().is_relative_to((out / kind).resolve()):
                    raise InputError(f"{subject!r} or {stem!r} cannot be a file's name. Rename it, and run again.")
                write_atomically(file, png_bytes(image))
    print(f"Wrote {len(records)} subjects to {out / 'protected'}, and their unprotected crops to {out / 'clean'}.")
    return 0
