import shutil
import sys

import pytest

from cloakbench.store import code

SCRIPT = """
from cloakbench.store.code import *
print(protect_code("mist"), protect_code("advdm"), personalize_code(), metric_code("psnr"))
"""


@pytest.mark.parametrize(
    ("file", "addition", "changed"),
    [
        ("protections/mist.py", "X = 1", {"mist"}),
        ("protections/mist.py", "# a comment", set()),
        ("protections/ascent.py", "X = 1", {"mist", "advdm"}),
        ("personalize/dreambooth.py", "X = 1", {"victim"}),
        ("diffusion/model.py", "X = 1", {"mist", "advdm", "victim"}),
        ("metrics/pixels.py", "X = 1", {"psnr"}),
    ],
)
def test_an_edit_invalidates_what_it_can_change(pytester, file, addition, changed):
    package = shutil.copytree(code.PACKAGE, pytester.path / "cloakbench", ignore=shutil.ignore_patterns("pocket"))
    before = pytester.run(sys.executable, "-c", SCRIPT).outlines[0].split()
    (package / file).write_text((package / file).read_text() + addition)
    after = pytester.run(sys.executable, "-c", SCRIPT).outlines[0].split()
    assert {
        name for name, a, b in zip(("mist", "advdm", "victim", "psnr"), before, after, strict=True) if a != b
    } == changed
