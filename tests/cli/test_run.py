import sys
from pathlib import Path


def test_it_runs_in_someone_elses_project(pytester, quick_config, offline, photographs):
    pytester.makeini("[pytest]\naddopts = --their-option")
    pytester.makeconftest("raise SystemExit('their conftest ran')")
    photographs(pytester.path / "photos" / "cat")
    (pytester.mkdir("store") / "conftest.py").write_text("raise SystemExit('the store was taken for tests')")
    options = [
        "--config",
        quick_config,
        "--store",
        "store",
        "--data",
        "faces=photos",
        "--subjects",
        "1",
        "--until",
        "protect",
    ]
    result = pytester.run(Path(sys.executable).with_name("cloakbench"), "run", "-k", "noise", *options)
    result.assert_outcomes(passed=4)
    assert "Noise" in (pytester.path / "reports/pocket/index.html").read_text()
