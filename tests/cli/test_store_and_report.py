import json
import shutil
import subprocess
import sys

import pytest

from cloakbench.analysis.regression import summarize
from cloakbench.catalog import Cell
from cloakbench.cli import main
from cloakbench.stages import Recorder, Scorer, Surrogate
from cloakbench.stages.preflight import preflight
from cloakbench.stages.progress import Progress
from cloakbench.stages.worker import Worker
from cloakbench.store.baseline import Baseline
from cloakbench.store.records import all_records
from cloakbench.store.upkeep import run_lock


@pytest.fixture
def fill(settings_from, quick_config, tmp_path, monkeypatch):
    """Record one cell in a store, and return whether that computed anything."""
    monkeypatch.chdir(tmp_path)

    def run(store, options="", method="noise"):
        settings = settings_from(f"--config={quick_config} --dataset faces --until protect --metrics psnr {options}")
        cell = Cell(method, "faces", 8)
        worker = Worker(plan := preflight(settings, [cell], tmp_path / store), Progress(print), "cpu")
        recorder = Recorder(plan, worker.progress)
        for subject in plan.datasets["faces"].subjects:
            with recorder.record(cell, subject) as record:
                protected = record.add(Surrogate(worker).protect(subject, method, 8))
                record.add(Scorer(worker).perceptibility(protected, subject))
        recorder.raise_failures()
        return bool(recorder.books.timings)

    return run


def test_pruning_drops_what_older_code_made_and_keeps_the_rest(fill, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as older:
        older.setattr("cloakbench.stages.method.protect_code", lambda method: "older")
        older.setattr("cloakbench.protections.noise.protect", lambda task, settings: task.clean * 0.99)
        fill("s")
    fill("s")
    images, records = (set(tmp_path.glob(f"s/{pattern}")) for pattern in ("cache/images/*", "records/*/*"))
    assert main(["store", "--store=s", "--prune"]) == 0
    assert "pruning freed" in capsys.readouterr().out
    assert not (tmp_path / "s/cache/protect/older").exists()
    assert len(images - set(tmp_path.glob("s/cache/images/*"))) == 2
    assert not fill("s")

    assert main(["store", "--store=s", "--prune-all"]) == 0
    assert not (tmp_path / "s/cache").exists()
    assert set(tmp_path.glob("s/records/*/*")) == records


def test_nothing_is_pruned_under_a_run_or_outside_a_store(fill, tmp_path, capsys):
    fill("s")
    (tmp_path / "home/cache").mkdir(parents=True)
    with run_lock(tmp_path / "s/runs/live"):
        assert [main(["store", f"--store={name}", "--prune-all"]) for name in ("s", "home")] == [2, 2]
    assert [line.split()[-1] for line in capsys.readouterr().err.splitlines()] == ["ended.", "--store=DIR."]
    assert all((tmp_path / name / "cache").exists() for name in ("s", "home"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--seed 1", "seed = 1"),
        ("--set train.steps=7", "train.steps = 7"),
        ("--subjects 1", "other subjects or prompts for faces"),
        ("--set method.photoguard.steps=1", "method.photoguard.steps is 2 in a and 1 in b"),
    ],
)
def test_stores_of_different_experiments_are_not_merged(fill, tmp_path, capsys, options, message):
    fill("a", method="photoguard")
    fill("b", options, method="photoguard")
    assert main(["report", "a", "b"]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "reports").exists()


def test_a_store_with_several_setups_needs_a_choice(fill, tmp_path, capsys, quick_config):
    fill("s")
    fill("s", "--seed 1", method="photoguard")
    assert main(["report", "s"]) == 2
    (line,) = (line for line in capsys.readouterr().err.splitlines() if "seed = 1" in line)
    for choice in (["--setup", line.split(":")[0].strip()], [f"--config={quick_config}", "--seed=1", "--metrics=psnr"]):
        assert main(["report", "s", *choice]) == 0
        assert {row.split(",")[2] for row in (tmp_path / "reports/pocket/results.csv").read_text().split()[1:]} == {
            "photoguard"
        }


def test_a_report_can_be_narrowed(fill, tmp_path, capsys):
    for method in ("noise", "photoguard"):
        fill("s", method=method)
    assert main(["report", "s", "--method=Noise", "--budget=8/255"]) == 0
    assert "photoguard" not in (tmp_path / "reports/pocket/results.csv").read_text()
    assert main(["report", "s", "--budget=4"]) == 2
    assert "Choose from: 8" in capsys.readouterr().err


def test_records_of_a_newer_version_are_neither_misread_nor_overwritten(fill, tmp_path, capsys):
    fill("s")
    file = next(tmp_path.glob("s/records/*/*"))
    file.write_text(newer := json.dumps({"format": 2, "something": "else"}))
    assert main(["report", "s"]) == 2
    assert "Upgrade cloakbench" in capsys.readouterr().err
    with pytest.raises(Exception, match="Upgrade cloakbench"):
        fill("s")
    assert file.read_text() == newer


def test_format_1_still_opens_whole_and_without_torch(root, tmp_path):
    """The samples were written by a real run, and are never regenerated."""
    samples = shutil.copytree(root / "tests/store/format-1", tmp_path / "samples")
    script = "import sys; from cloakbench.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    command = ["report", samples, f"--report-dir={tmp_path}"]
    output = subprocess.run([sys.executable, "-c", script, *command], check=True, capture_output=True, text=True).stdout
    assert "older code" in output
    records = all_records(samples)
    for expected in Baseline.read(samples / "baseline.json").cells:
        own = [record for record in records if record.cell == expected.cell]
        assert summarize(own, list(expected.means)) == expected
    # They say nothing about today's code.
    assert main(["report", str(samples), f"--report-dir={tmp_path}", f"--baseline={samples}/baseline.json"]) == 1
    assert (tmp_path / "results.csv").read_text() == (samples / "results.csv").read_text()
