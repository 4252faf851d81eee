"""What a run and a baseline must share, found out before any work."""

import shutil

import pytest

from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.analysis.view import View
from cloakbench.config.load import load_settings
from cloakbench.errors import InputError
from cloakbench.stages.preflight import preflight
from cloakbench.stages.start import baseline_files

SAVED = "--dataset faces --budget 8 --until protect --set methods=mist,noise --set metrics=psnr,max_change"


@pytest.fixture
def start(stages, options_from, quick_config, tmp_path, monkeypatch):
    """Saves base.json, and gives a function that starts another run."""
    monkeypatch.chdir(tmp_path)

    def files_for(command_line):
        options = options_from(f"--config={quick_config} {SAVED} {command_line}")
        settings = load_settings(options)
        return baseline_files(options, preflight(settings, settings.cells, tmp_path / "store"), settings.cells)

    run = stages(SAVED)
    plan = run.worker.plan
    for cell in plan.settings.cells:
        for subject in run.subjects:
            with run.recorder.record(cell, subject) as record:
                protected = record.add(run.surrogate.protect(subject, cell.method, cell.budget))
                record.add(run.scorer.perceptibility(protected, subject))
    board = Leaderboard.of(plan.setup, records := run.records.load(), View.of_records(records), ())
    files_for("--save-baseline=base.json").conclude(board, complete=True)
    return files_for


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--seed 1", "seed is 0 in the baseline and 1 here"),
        ("--set size=32", "(?s)size is 64.*other pictures"),
        ("--subjects 1", r"2 subjects in the baseline \(--subjects 2\)"),
        ("--budget 4", "the baseline lacks mist-faces-eps04, noise-faces-eps04 .*--budget 8"),
        ("--set methods=mist", "this run lacks noise-faces-eps08"),
        ("--metrics psnr", "only one of the two measures max_change .*--metrics psnr,max_change --until protect"),
        ("--metrics psnr,max_change,ssim", "only one of the two measures ssim"),
        ("--until score --metrics psnr,max_change,gen_psnr", "only one of the two measures gen_psnr"),
    ],
)
def test_another_experiment_is_an_error_and_never_a_pass(start, change, message):
    with pytest.raises(InputError, match=message):
        start(f"--baseline=base.json {change}")


def test_another_model_is_an_error_but_the_same_one_elsewhere_is_not(start, pocket, tmp_path):
    folder = shutil.copytree(pocket.model.source, tmp_path / "renamed")
    assert start(f"--baseline=base.json --preset pocket --model={folder} --set train.steps=1 --method mist").baseline
    config = folder / "scheduler/scheduler_config.json"
    config.write_text(config.read_text().replace("0.012", "0.013"))
    with pytest.raises(InputError, match=r"model\.hash is"):
        start(f"--baseline=base.json --preset pocket --model={folder}")


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("--baseline=absent.json", "No such file"),
        ("--baseline=notes.txt", "damaged, or not a baseline"),
        ("--save-baseline=notes.txt", "damaged, or not a baseline"),
        ("--save-baseline=base.json --seed 1 --method mist", "also holds noise-faces-eps08"),
        ("--calibrate-baseline=base.json --set method.mist.steps=1", "would not be noise"),
        ("--calibrate-baseline=base.json --baseline=base.json", "a run of its own"),
    ],
)
def test_no_file_is_misread_or_overwritten(start, tmp_path, command_line, message):
    (tmp_path / "notes.txt").write_text("precious")
    with pytest.raises(InputError, match=message):
        start(command_line)
