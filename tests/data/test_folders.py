import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cloakbench.data.drawn import draw_subject
from cloakbench.data.folders import files_under, subject_files, subject_folders
from cloakbench.data.images import load_image
from cloakbench.data.subject import read_subject
from cloakbench.errors import InputError


def read(folder):
    return read_subject(subject_files(folder), 32)


def test_plain_images_are_split_in_natural_order(tmp_path, photographs):
    files = photographs(tmp_path, count=12)
    for junk in (".DS_Store", "._0.jpg", "Thumbs.db", "0.txt"):
        (tmp_path / junk).write_text("not a picture")
    subject = read(tmp_path)
    assert np.array_equal(
        [*subject.protect, *subject.reference, *subject.support], [load_image(file, 32) for file in files]
    )


def test_the_studys_sets(tmp_path, photographs):
    a = photographs(tmp_path / "set_A", 4, "rocket")
    b, c = photographs(tmp_path / "set_B", 4), photographs(tmp_path / "set_C", 4, "coffee")
    assert subject_folders(tmp_path) == [tmp_path]
    subject = read(tmp_path)
    assert np.array_equal(
        [*subject.protect, *subject.reference, *subject.support], [load_image(file, 32) for file in b + c + a]
    )


def test_subjects_are_the_visible_folders_in_natural_order(tmp_path):
    for name in ("10", "2", "bob", "Carl", "Alice", ".ipynb_checkpoints", "__MACOSX"):
        (tmp_path / name).mkdir()
    assert [folder.name for folder in subject_folders(tmp_path)] == ["2", "10", "Alice", "bob", "Carl"]


def test_images_beside_subject_folders_are_ambiguous(tmp_path, photographs):
    photographs(tmp_path, 1)
    (tmp_path / "anna").mkdir()
    with pytest.raises(InputError, match="both images"):
        subject_folders(tmp_path)


def test_too_few_images(tmp_path, photographs):
    photographs(tmp_path / "anna", 7)
    with pytest.raises(InputError, match="anna holds 7 images, and needs at least 8"):
        read(tmp_path / "anna")


def test_every_unreadable_file_is_named_at_once(tmp_path, photographs):
    photographs(tmp_path)
    for name in ("3.jpg", "phone.HEIC", "unused.png"):
        (tmp_path / name).write_text("not a picture")
    with pytest.raises(InputError, match=r"(?s)3\.jpg.*phone\.HEIC.*unused\.png"):
        read(tmp_path)


def test_fewer_than_12_images_leave_no_support(tmp_path, photographs):
    photographs(tmp_path, 11)
    assert read(tmp_path).support is None


@pytest.mark.parametrize(("first", "second"), [(1, 6), (1, 9), (6, 9)])
def test_no_picture_has_two_roles(tmp_path, photographs, first, second):
    files = photographs(tmp_path)
    shutil.copy(files[first], files[second])
    with pytest.raises(InputError, match=rf"{first}\.jpg and .*{second}\.jpg are the same picture"):
        read(tmp_path)


def test_a_circle_of_links_ends(tmp_path, photographs):
    files = photographs(tmp_path / "a", 2)
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    assert list(files_under(tmp_path)) == files


@pytest.mark.parametrize("dataset", ["faces", "paintings"])
def test_drawn_subjects_repeat_and_differ(dataset):
    first, again, second = (draw_subject(dataset, index, 64) for index in (0, 0, 1))
    assert np.array_equal(first.protect, again.protect)
    pictures = np.concatenate([role for s in (first, second) for role in (s.protect, s.reference, s.support)])
    assert len({picture.tobytes() for picture in pictures}) == 24


@pytest.mark.parametrize(("suffix", "shrink"), [(".png", 1), (".webp", 1), (".heic", 1), (".jpeg", 2)])
def test_nor_has_a_picture_that_was_saved_again(tmp_path, photographs, suffix, shrink):
    files = photographs(tmp_path, name="astronaut")
    Image.open(files[0]).reduce(shrink).save(files[6].with_suffix(suffix))
    files[6].unlink()
    with pytest.raises(InputError, match=rf"0\.jpg and .*6\{suffix} are the same picture"):
        read(tmp_path)


def test_faint_sketches_are_not_taken_for_copies(tmp_path):
    for index in range(8):
        paper = np.full((64, 64), 255, np.uint8)
        paper[8 * index + 3] = 240
        Image.fromarray(paper).save(tmp_path / f"{index}.png")
    assert len(read(tmp_path).reference) == 4


def test_two_files_of_one_name_are_ambiguous(tmp_path, photographs):
    photographs(tmp_path)
    photographs(tmp_path, 1, "coffee", ".png")
    with pytest.raises(InputError, match=r"0\.jpg and .*0\.png have the same name"):
        read(tmp_path)


@pytest.mark.parametrize("names", [["Zoë M", "李娜"], ["anna"], ["anna/set_B"]])
@pytest.mark.parametrize("wrapper", ["", "photos", "archive (1)/photos"])
def test_wrapper_folders_are_passed_through(tmp_path, photographs, wrapper, names):
    for name in names:
        photographs(tmp_path / wrapper / name, 1)
    (tmp_path / "__MACOSX").mkdir()
    (tmp_path / "README.txt").touch()
    assert subject_folders(tmp_path) == [tmp_path / wrapper / name.removesuffix("/set_B") for name in names]


@pytest.mark.parametrize(("inside", "given"), [("", "."), (".ipynb_checkpoints", ".."), ("@eaDir", "..")])
def test_a_flat_folder_is_one_subject_under_its_own_name(tmp_path, photographs, monkeypatch, inside, given):
    photographs(tmp_path / "Zoe\u0308", 8)
    photographs(tmp_path / "Zoe\u0308" / inside, 1)
    monkeypatch.chdir(tmp_path / "Zoe\u0308" / inside)
    assert [read(folder).name for folder in subject_folders(Path(given))] == ["Zoë"]


def test_read_only_data_behind_links_reads_the_same(tmp_path, photographs):
    files = photographs(real := tmp_path / "real", 8)
    expected = read(real).protect
    (tmp_path / "links").mkdir()
    for file in files:
        file.chmod(0o444)
        (tmp_path / "links" / file.name).symlink_to(file)
    real.chmod(0o555)
    (tmp_path / "anna").symlink_to("links")
    subject = read(tmp_path / "anna")
    assert subject.name == "anna"
    assert np.array_equal(subject.protect, expected)
    assert sorted(real.iterdir()) == files


@pytest.mark.parametrize("link", ["anna", "bob/set_A", "bob/set_B/9.jpg"])
def test_a_dangling_link_is_not_passed_over(tmp_path, photographs, link):
    photographs(tmp_path / "bob/set_B", 4)
    photographs(tmp_path / "bob/set_C", 4, "coffee")
    (tmp_path / link).symlink_to("unmounted")
    with pytest.raises(InputError, match=f"{link}.* is a link to unmounted, which does not exist"):
        list(map(read, subject_folders(tmp_path)))
