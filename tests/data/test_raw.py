import json
import shutil

import numpy as np
import pytest
from PIL import Image

from cloakbench.data import raw
from cloakbench.data.subject import ROLES
from cloakbench.errors import InputError
from cloakbench.stages.datasets import read_dataset
from cloakbench.store.cache import Cache


def write(file, side, seed):
    file.parent.mkdir(parents=True, exist_ok=True)
    blocks = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), dtype=np.uint8)
    Image.fromarray(blocks).resize((side * 5 // 4, side)).save(file)


@pytest.fixture
def vggface2(tmp_path):
    """Ten identities. The even ones have 14 images of 64 px or more, the odd ones 11."""
    for n in range(10):
        for k in range(20):
            folder = tmp_path / "vgg" / ("train" if n < 7 else "vggface2_test/test") / f"n{n:06d}"
            write(folder / f"{k:04d}_01.jpg", 64 + k if k < (11 if n % 2 else 14) else 63, [n, k])
    (tmp_path / "vgg/identity_meta.csv").write_text("Class_ID")
    (tmp_path / "vgg/bb_landmark").mkdir()
    return tmp_path / "vgg"


@pytest.fixture
def wikiart(tmp_path):
    """Monet has 12 works over two styles. Two of Goya's 13 files repeat a third, and another is damaged."""
    root = tmp_path / "art/wikiart"
    for k in range(12):
        write(root / ("Impressionism", "Ukiyo_e")[k % 2] / f"claude-monet_water_lilies-{k}.jpg", 80, [1, k])
    for k in range(11):
        write(root / "Baroque" / f"goya_work-{k}.jpg", 80, [2, k])
    write(root / "Baroque/goya_work-0(1).jpg", 160, [2, 0])
    write(root / "Ukiyo_e/goya_work-1.jpg", 80, [3, 1])
    (root / "Baroque/goya_broken.jpg").write_bytes((root / "Baroque/goya_work-2.jpg").read_bytes()[:700])
    return tmp_path / "art"


@pytest.fixture
def read(settings_from, tmp_path):
    def run(folder, options="", name="vggface2"):
        return read_dataset(name, settings_from(f"--data {name}={folder} {options}"), Cache(tmp_path / "store"))

    return run


def files(entry):
    return [listed.file for role in ROLES for listed in getattr(entry, role)]


def test_identities_with_12_large_images_are_drawn_by_seed(vggface2, read):
    five, three, other = (
        read(vggface2, options) for options in ("--subjects 5", "--subjects 3", "--subjects 5 --seed 1")
    )
    assert sorted(five.cohort.subjects) == [f"n{n:06d}" for n in (0, 2, 4, 6, 8)]
    for entry in five.manifest.subjects:
        assert len(set(files(entry))) == 12
        assert set(files(entry)) <= {f"{entry.name}/{k:04d}_01.jpg" for k in range(14)}
    assert three.subjects == five.subjects[:3]
    assert other.cohort.subjects != five.cohort.subjects
    assert {s.originals for s in other.subjects}.isdisjoint(s.originals for s in five.subjects)
    with pytest.raises(InputError, match="has 5 subjects, not 6"):
        read(vggface2, "--subjects 6")


def test_artists_are_grouped_across_styles_and_no_painting_counts_twice(wikiart, read):
    (entry,) = read(wikiart, name="wikiart").manifest.subjects
    assert entry.name == "claude-monet"
    assert len(set(files(entry))) == 12


def test_only_the_identities_that_are_tried_are_opened_and_only_once(vggface2, read, monkeypatch):
    opened, original = [], raw.shorter_side
    monkeypatch.setattr(raw, "shorter_side", lambda file: opened.append(file) or original(file))
    for _ in range(2):
        read(vggface2, "--subjects 1")
    assert 12 <= len(opened) == len(set(opened)) <= 6 * 20


def test_a_reduced_copy_is_refused_without_searching_all_of_it(vggface2, read, monkeypatch):
    monkeypatch.setattr(raw, "MOST_FILES_BEFORE_A_LARGE_ONE", 30)
    with pytest.raises(InputError, match=r"at least 512 px, after looking at 40 files.*layout=subjects"):
        read(vggface2, "--set size=512")


def test_a_raw_folder_can_be_read_as_prepared_subjects(vggface2, read):
    assert read(vggface2 / "train", "--set dataset.vggface2.layout=subjects").cohort.subjects[:2] == [
        "n000000",
        "n000001",
    ]


def test_anti_dreambooths_prepared_folders_are_not_taken_for_raw(tmp_path, read, photographs):
    for name, photo in (("set_A", "rocket"), ("set_B", "coffee"), ("set_C", "chelsea")):
        photographs(tmp_path / "data/n000050" / name, 4, photo, "_01.png")
    assert read(tmp_path / "data").manifest is None


def test_two_copies_of_an_identity_are_ambiguous(vggface2, read):
    shutil.copytree(vggface2 / "train/n000001", vggface2 / "samples/n000001")
    with pytest.raises(InputError, match=r"samples/n000001 and .*train/n000001 exist"):
        read(vggface2)


def test_another_lab_gets_the_same_subjects_from_the_manifest(vggface2, read, tmp_path):
    ours, theirs, file = read(vggface2, "--subjects 5"), tmp_path / "their copy", tmp_path / "manifest.json"
    file.write_text(ours.manifest.model_dump_json(indent=1), encoding="utf-8-sig", newline="\r\n")
    assert str(tmp_path) not in file.read_text()
    for part in ("train", "vggface2_test/test"):
        shutil.copytree(vggface2 / part, theirs, dirs_exist_ok=True)
    options = f"--seed 7 --subjects 5 --set dataset.vggface2.manifest={file}"
    assert read(f"'{theirs}'", options).cohort == ours.cohort

    first, second = (files(entry)[0] for entry in ours.manifest.subjects[:2])
    write(theirs / first, 99, 0)
    (theirs / second).unlink()
    with pytest.raises(InputError, match=f"(?s){first} is not the manifest's file.*{second} is not in this"):
        read(f"'{theirs}'", options)


def test_a_manifest_cannot_name_files_outside_the_dataset(vggface2, read, tmp_path):
    manifest = read(vggface2).manifest.model_dump()
    listed = manifest["subjects"][0]["protect"][0]
    listed["file"] = f"n000000/../{listed['file']}"
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="is not in this vggface2"):
        read(vggface2, f"--set dataset.vggface2.manifest={tmp_path}/manifest.json")
