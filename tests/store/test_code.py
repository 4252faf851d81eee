import shutil
import sys

import pytest

from cloakbench.store import code

SCRIPT = """
from cloakbench.store.code import *
print(*map(protect_code, ["mist", "aspl", "simac"]), personalize_code(), metric_code("psnr"), metric_code("liqe"))
"""


@pytest.mark.parametrize(
    ("file", "addition", "changed"),
    [
        ("protections/mist.py", "X = 1", {"mist"}),
        ("protections/mist.py", "# a comment", set()),
        ("protections/ascent.py", "X = 1", {"mist", "aspl", "simac"}),
        ("protections/simac.py", "X = 1", {"simac"}),
        ("protections/aspl.py", "X = 1", {"aspl", "simac"}),
        ("personalize/dreambooth.py", "X = 1", {"mist", "aspl", "simac", "victim"}),
        ("stages/trainer.py", "X = 1", {"victim"}),
        ("diffusion/model.py", "X = 1", {"mist", "aspl", "simac", "victim"}),
        ("metrics/pixels.py", "X = 1", {"psnr"}),
        ("metrics/clip.py", "X = 1", {"liqe"}),
        ("metrics/measure.py", "X = 1", {"psnr", "liqe"}),
    ],
)
def test_an_edit_invalidates_what_it_can_change(pytester, file, addition, changed):
    package = shutil.copytree(code.PACKAGE, pytester.path / "cloakbench", ignore=shutil.ignore_patterns("pocket"))
    before = pytester.run(sys.executable, "-c", SCRIPT).outlines[0].split()
    (package / file).write_text((package / file).read_text() + addition)
    after = pytester.run(sys.executable, "-c", SCRIPT).outlines[0].split()
    assert {
        name
        for name, a, b in zip(("mist", "aspl", "simac", "victim", "psnr", "liqe"), before, after, strict=True)
        if a != b
    } == changed
