import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(params=["checkout", "wheel"])
def installed_from(request, root, tmp_path, monkeypatch):
    if request.param == "wheel":
        subprocess.run(
            [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=root, check=True
        )
        shutil.unpack_archive(next(tmp_path.glob("*.whl")), site := tmp_path / "site", "zip")
        assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["cloakbench"]
        monkeypatch.setenv("PYTHONPATH", str(site))
    return site / "cloakbench" if request.param == "wheel" else root


def test_it_runs_in_someone_elses_project(pytester, installed_from, offline, photographs):
    pytester.makeini("[pytest]\naddopts = --their-option")
    pytester.makeconftest("raise SystemExit('their conftest ran')")
    photographs(pytester.path / "photos" / "cat")
    (pytester.mkdir("store") / "conftest.py").write_text("raise SystemExit('the store was taken for tests')")
    arguments = "run -k noise --store store --data faces=photos --until protect --metrics psnr"
    result = pytester.run(Path(sys.executable).with_name("cloakbench"), *arguments.split())
    result.assert_outcomes(passed=4)
    assert f"rootdir: {installed_from / 'bench'}" in result.outlines
    assert "Noise" in (pytester.path / "reports/pocket/index.html").read_text()
