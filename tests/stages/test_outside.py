"""`--protected`."""

import shutil

import numpy as np
import pytest
from PIL import Image

from cloakbench.analysis.labels import outside
from cloakbench.cli import main
from cloakbench.data.images import largest_change, load_image
from cloakbench.errors import InputError


@pytest.fixture
def folders(photographs, tmp_path):
    """Two subjects' JPEGs, and as PNGs what another program made of the first four: ±6 levels at full size."""
    for subject, photo in (("cat", "chelsea"), ("café", "coffee")):
        (tmp_path / "theirs" / subject).mkdir(parents=True)
        for file in photographs(tmp_path / "photos" / subject, 8, photo)[:4]:
            pixels = np.asarray(Image.open(file))
            noisy = (pixels + np.random.default_rng(0).choice([-6, 6], pixels.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(noisy).save(tmp_path / "theirs" / subject / f"{file.stem}.PNG", compress_level=0)
    return tmp_path / "photos", tmp_path / "theirs"


@pytest.fixture
def run(stages, folders):
    return lambda more="", theirs=folders[1]: stages(
        f"--data faces={folders[0]} --protected Glaze={theirs} --method noise {more}"
    )


def test_they_are_cropped_alike_and_the_thinning_is_measured(run, folders):
    found = run()
    (measured,) = found.worker.plan.settings.method["glaze"]["outside"].values()
    protected = found.worker.cache.get(found.protect("glaze", 8).images["protected"])
    assert np.array_equal(protected[2], load_image(folders[1] / "café/2.PNG", 64))
    assert largest_change(protected, found.worker.cache.get(found.subject.originals)) < 6 == measured["largest_change"]
    assert 0.1 < measured["kept"] < 0.3
    assert "thinned the perturbation of 8 images" in outside(measured)


@pytest.mark.parametrize(("budgets", "placed"), [("4,8,16", 8), ("6", 6), ("2,4", 6)])
def test_they_get_only_a_budget_that_they_keep(run, budgets, placed):
    assert [cell.budget for cell in run(f"--budget {budgets}").worker.plan.cells if cell.method == "glaze"] == [placed]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.unlink(), "cat has no image named 1"),
        (lambda file: shutil.copy(file, file.with_name("1-glazed.png")), "1-glazed.png matches no original"),
        (lambda file: shutil.copy(file, file.with_suffix(".webp")), "both match"),
        (
            lambda file: Image.open(file).resize((100, 100)).save(file),
            r"1.PNG is 100×100 px, but its original .* 442×296",
        ),
        (lambda file: Image.open(file).rotate(180).save(file), "1.PNG is not the picture"),
        (lambda file: Image.open(file).resize((64, 64)).save(file), "1.PNG is not the picture"),
        (lambda file: file.write_bytes(b""), r"Cannot read .*1.PNG"),
        (lambda file: shutil.rmtree(file.parent), "no folder for the subject cat"),
    ],
)
def test_a_file_that_does_not_match_is_named_before_any_work(run, folders, spoil, message):
    spoil(folders[1] / "cat/1.PNG")
    with pytest.raises(InputError, match=message):
        run()


@pytest.mark.parametrize("inner", ["", "protected"])
def test_the_output_of_the_protect_command_is_accepted_as_it_is(run, folders, tmp_path, inner):
    assert main(f"protect {folders[0]} --preset pocket --method noise --budget 5 --out {tmp_path}/out".split()) == 0
    (measured,) = run(theirs=tmp_path / "out" / inner).worker.plan.settings.method["glaze"]["outside"].values()
    assert outside(measured) == "changed by up to 5 levels"


def test_the_studys_sets_may_repeat_a_name(stages, photographs, tmp_path):
    for name, photo in (("set_B", "chelsea"), ("set_C", "coffee")):
        photographs(tmp_path / "photos/cat" / name, 4, photo)
    found = stages(f"--data faces={tmp_path}/photos --protected same={tmp_path}/photos --subjects 1 --method noise")
    assert found.subject.outside == {"same": found.subject.originals}
