import numpy as np
import pytest

from cloakbench.data.selection import select
from cloakbench.errors import InputError
from cloakbench.stages.datasets import read_dataset
from cloakbench.store.cache import Cache

LEVELS = [0, 40, 100, 104, 108, 112, 150, 151, 200, 230, 250, 20]


@pytest.mark.parametrize(
    ("selection", "chosen"),
    [
        ("first", [0, 40, 100, 104]),
        ("consistent", [100, 104, 108, 112]),
        ("diverse", [0, 230, 250, 20]),
        ("mixed", [0, 150, 151, 20]),
    ],
)
def test_on_flat_pictures(selection, chosen):
    pool = np.array([np.full((8, 8, 3), level, dtype=np.uint8) for level in LEVELS])
    assert pool[select(pool, 4, selection), 0, 0, 0].tolist() == chosen


@pytest.mark.parametrize("source", ["drawn", "folder"])
def test_variants_differ_only_in_the_images_to_protect(settings_from, photographs, tmp_path, source):
    files = photographs(tmp_path / "cat", 20)
    options = "--subjects 1 --set dataset.wide.variant_of=faces --set dataset.wide.selection=diverse --dataset wide"
    settings = settings_from(options + f" --data faces={tmp_path}/cat" * (source == "folder"))
    cache = Cache(tmp_path / "store")
    (first,), (wide,) = (read_dataset(name, settings, cache).subjects for name in ("faces", "wide"))
    assert (wide.name, wide.references, wide.support) == (first.name, first.references, first.support)
    assert wide.originals != first.originals
    pictures = np.concatenate([cache.get(digest) for digest in (wide.originals, wide.references, wide.support)])
    assert len({picture.tobytes() for picture in pictures}) == 12

    files[-1].unlink()
    with pytest.raises(InputError, match=r"holds 19 images, and needs at least 20 \(12 to select from"):
        read_dataset("wide", settings_from(f"{options} --data faces={tmp_path}/cat"), cache)
