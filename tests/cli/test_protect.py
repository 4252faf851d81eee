import shlex

import numpy as np
import pytest
from PIL import ExifTags, Image

from cloakbench.cli import main
from cloakbench.data.images import largest_change
from cloakbench.protections import noise

POCKET = "--preset pocket --method mist --set method.mist.steps=3"


@pytest.fixture
def protect(tmp_path, monkeypatch, photographs):
    monkeypatch.chdir(tmp_path)
    photographs(tmp_path / "in", 5)
    photographs(tmp_path / "in" / "été 2020", 1, "coffee", ".JPG")
    (tmp_path / "in" / "notes.txt").write_text("not a picture")
    return lambda command_line: main(["protect", *shlex.split(command_line)])


def read(folder):
    return {str(file.relative_to(folder)): np.asarray(Image.open(file)) for file in sorted(folder.rglob("*.*"))}


@pytest.mark.parametrize("budget", [0, 6])
def test_the_folder_is_mirrored_within_the_budget(protect, tmp_path, capsys, budget):
    assert protect(f"in {POCKET} --budget {budget} --out out") == 0
    clean, protected = read(tmp_path / "out/clean"), read(tmp_path / "out/protected")
    assert list(clean) == list(protected) == ["0.png", "1.png", "2.png", "3.png", "4.png", "été 2020/0.png"]
    assert {largest_change(protected[name], clean[name]) for name in clean} == {budget}
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("pocket-model", "64×64", "notes.txt"))


@pytest.mark.parametrize("method", ["aspl", "metacloak"])
def test_methods_with_a_surrogate_leave_only_pictures(protect, tmp_path, quick_config, method):
    assert protect(f"in --preset pocket --config={quick_config} --method {method} --budget 1 --out out") == 0
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["clean", "protected"]
    clean, protected = read(tmp_path / "out/clean"), read(tmp_path / "out/protected")
    assert [largest_change(protected[name], clean[name]) for name in clean] == [1] * 6


def test_the_surrogate_trains_on_the_support_folder_or_says_that_it_has_none(protect, tmp_path, quick_config, capsys):
    for out, support in (("own", ""), ("other", "--support=in")):
        protect(f"'in/été 2020' --preset pocket --config={quick_config} --method fsmg --budget 4 --out {out} {support}")
        assert ("Without --support" in capsys.readouterr().out) is (not support)
    assert not np.array_equal(read(tmp_path / "own/protected")["0.png"], read(tmp_path / "other/protected")["0.png"])


def test_an_images_draws_do_not_depend_on_its_neighbours(protect, tmp_path):
    protect("in --preset pocket --method noise --budget 8 --out all")
    (tmp_path / "in/0.jpg").unlink()
    protect("in --preset pocket --method noise --budget 8 --out fewer")
    everything, fewer = read(tmp_path / "all/protected"), read(tmp_path / "fewer/protected")
    assert len(fewer) == 5
    assert all(np.array_equal(image, everything[name]) for name, image in fewer.items())


@pytest.mark.parametrize(
    ("command_line", "extra_file", "message"),
    [
        ("in --method mist --budget 8 --out out", None, "protects nobody"),
        ("in --preset pocket --budget 8 --out out", None, "one method and one budget"),
        (f"in {POCKET} --budget 8 --out out --support in", None, "uses no support images"),
        (f"in/0.jpg {POCKET} --budget 8 --out out", None, "is a file"),
        (f"nowhere {POCKET} --budget 8 --out out", None, "nowhere"),
        (f"in {POCKET} --budget 8 --out in/out", None, "is inside"),
        (f"in {POCKET} --budget 8 --out out", "in/0.png", "would both be written as 0.png"),
        (f"in {POCKET} --budget 8 --out out", "in/z.png", "Cannot read in/z.png"),
        (f"clean {POCKET} --budget 8 --out .", "clean/a.png", "would overwrite an input"),
    ],
)
def test_refusals_write_nothing(protect, tmp_path, capsys, command_line, extra_file, message):
    if extra_file:
        (tmp_path / extra_file).parent.mkdir(exist_ok=True)
        (tmp_path / extra_file).write_text("not a picture")
    before = set(tmp_path.rglob("*"))
    assert protect(command_line) == 2
    assert message in capsys.readouterr().err
    assert set(tmp_path.rglob("*")) == before


def test_an_interrupted_folder_resumes(protect, tmp_path, monkeypatch):
    groups, original = [], noise.protect

    def interrupted_once(task, settings):
        groups.append(len(task.clean))
        if len(groups) == 2:
            raise KeyboardInterrupt
        return original(task, settings)

    monkeypatch.setattr(noise, "protect", interrupted_once)
    assert [protect("in --preset pocket --method noise --budget 8 --out out") for _ in range(2)] == [130, 0]
    assert groups == [4, 1, 1, 1]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["clean", "protected"]


def test_a_phones_folder_leaves_no_metadata(protect, tmp_path, capsys):
    (phone := tmp_path / "phone").mkdir()
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "Telltale"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (48.0, 51.0, 30.0)
    for name, side in (("IMG_1.HEIC", 128), ("IMG_2.JPG", 128), ("IMG_3.PNG", 40)):
        Image.open(tmp_path / "in/0.jpg").resize((160, side)).save(phone / name, exif=exif.tobytes())
        assert Image.open(phone / name).getexif().get_ifd(ExifTags.IFD.GPSInfo)
    (phone / "IMG_1.MOV").touch()
    assert protect("phone --preset pocket --method noise --budget 8 --out out") == 0
    assert [Image.open(file).info for file in (tmp_path / "out").rglob("*.png")] == [{}] * 6
    printed = capsys.readouterr().out
    assert "Enlarging 1 image smaller than that, such as IMG_3.PNG" in printed
    assert "Skipping 1 file of another type, such as IMG_1.MOV" in printed


@pytest.mark.parametrize(
    ("link", "target", "options"),
    [
        ("in/z.png", "out/clean/0.png", "--method noise"),
        ("in/more", "out/clean", "--method noise"),
        ("out/protected", "in", "--method noise"),
        ("support", "out/clean", "--method fsgm --support support"),
    ],
)
def test_no_input_is_overwritten_through_a_link(protect, tmp_path, photographs, capsys, link, target, options):
    photographs(tmp_path / "out/clean", 1, suffix=".png")
    Image.new("RGB", (8, 8)).save(tmp_path / "in/own.png")
    (tmp_path / link).symlink_to(tmp_path / target)
    assert protect(f"in --preset pocket {options} --budget 8 --out out") == 2
    assert "would overwrite an input" in capsys.readouterr().err
