import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from cloakbench.store.cache import Cache, Entry

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), dtype=np.uint8)


def test_of_many_that_ask_one_computes(tmp_path):
    def slow():
        time.sleep(0.2)
        return Entry(value=0.1 + 0.2)

    with ThreadPoolExecutor(4) as pool:
        entries = list(pool.map(lambda _: Cache(tmp_path).once("stage", "code", [1], slow), range(4)))
    assert sorted(entry.fresh for entry in entries) == [False, False, False, True]
    assert {entry.value for entry in entries} == {0.1 + 0.2}


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("1.png", lambda file: file.unlink()),
        ("1.png", lambda file: file.write_bytes(file.read_bytes()[:100])),
        ("1.png", lambda file: Image.fromarray(IMAGES[0]).save(file)),
        ("*.json", lambda file: file.write_text("")),
        ("*.json", lambda file: file.write_text("{}")),
        ("*.json", lambda file: file.write_text(file.read_text().replace("0.25", "0.35"))),
    ],
)
def test_a_damaged_entry_is_computed_again(tmp_path, pattern, damage):
    cache = Cache(tmp_path)

    def ask():
        return cache.once("stage", "code", [1], lambda: Entry(images=cache.put(IMAGES), value=0.25))

    assert [ask().fresh, ask().fresh] == [True, False]
    damage(next(tmp_path.rglob(pattern)))
    entry = ask()
    assert entry.fresh
    assert np.array_equal(cache.get(entry.images), IMAGES)


def test_a_files_hash_follows_its_content_even_if_its_date_is_kept(tmp_path):
    file, cache = tmp_path / "weights", Cache(tmp_path)
    file.write_text("one")
    before, stat = cache.file_hash(file), file.stat()
    time.sleep(0.02)
    file.write_text("two")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert cache.file_hash(file) != before
