import json
from pathlib import Path

import pandas as pd

from cloakbench.cli import main

STAGES = ("protect", "train", "sample", "score")


def test_results_depend_on_neither_workers_nor_selection(bench):
    grid = "--method mist,advdm --budget 8"
    for name, options in {"serial": f"{grid} -n 0", "parallel": f"{grid} -n 2"}.items():
        bench.run(f"{options} --store={name} --report-dir={name}-report").assert_outcomes(passed=4)
    assert (bench.path / "serial-report/results.csv").read_bytes() == (
        bench.path / "parallel-report/results.csv"
    ).read_bytes()

    bench.run("-k 'mist and paintings and eps08' --subjects 1").assert_outcomes(passed=1)
    alone, whole = bench.results(), bench.results("serial-report")
    assert list(whole.columns) == ["preset", "dataset", "method", "budget", "adversary", "subject", "metric", "value"]
    assert len(whole) == 2 * 2 * (2 * 3 + 2)
    assert set(alone.method) == {"mist", "clean", "untuned"}
    pd.testing.assert_frame_equal(
        alone, whole.query("subject == 'artist00' and method != 'advdm'").reset_index(drop=True)
    )


def test_progress_times_and_the_leaderboard(bench, workers):
    selection = f"--dataset faces --budget 8 {workers}"
    result = bench.run(f"{selection} --method advdm,mist,noise --benchmark-json=times.json --benchmark-save=first")
    result.assert_outcomes(passed=3)
    result.stdout.fnmatch_lines(
        [
            "mist-faces-eps08 person00: protect * s*",
            "[[]3/3[]] * passed",
            "protect[[]mist-faces-eps08[]] * 2",
            "*= leaderboard =*",
            "*does not predict*",
            "Report: *index.html",
        ]
    )
    times = {
        entry["name"]: entry["stats"] for entry in json.loads((bench.path / "times.json").read_text())["benchmarks"]
    }
    assert set(times) >= {f"{stage}[mist-faces-eps08]" for stage in STAGES} | {
        "train[clean-faces]",
        "sample[untuned-faces]",
    }
    assert {stats["rounds"] for stats in times.values()} == {2}  # so the controls too were made once per subject
    assert not list((bench.path / ".cloakbench/runs").iterdir())

    # A stored cell has no time, a slower one is caught, and the cells recorded before stay on the leaderboard.
    compare = "--benchmark-json=times.json --benchmark-compare --benchmark-compare-fail=min:100%"
    result = bench.run(f"{selection} --method mist,noise --set method.mist.steps=40 {compare}")
    names = {entry["name"] for entry in json.loads((bench.path / "times.json").read_text())["benchmarks"]}
    assert names == {f"{stage}[mist-faces-eps08]" for stage in STAGES}
    assert set(bench.results().method) == {"advdm", "mist", "noise", "clean", "untuned"}
    assert result.ret != 0
    result.stdout.fnmatch_lines(["protect[[]mist-faces-eps08[]] (0001_first)*"])
    result.stderr.fnmatch_lines(["*Performance has regressed*"])


def test_real_photographs_with_the_presets_own_metrics(bench, photographs, dino_files):
    for subject, name in (("=cat", "chelsea"), ("café <b>", "coffee")):
        photographs(bench.path / "my photos" / subject, name=name)
    (bench.path / "my.toml").write_text(
        'train.steps = 3\n[dataset.things]\nfolder = "my photos"\ninstance_prompt = "a photo of sks"\n'
        'class_prompt = "a photo"\nattack_prompt = "a photo"\n'
    )
    result = bench.run("--config=my.toml -k photoguard --budget 4", quick=False)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(
        ["*things: 2 subjects of 2 in*", "1  photoguard *", "lpips was not measured.*weights=DIR*"]
    )
    results = bench.results()
    assert set(results.subject) == {"'=cat", "café <b>"}
    assert set(results.metric) == {
        "dino_sim",
        "fd_dino",
        "gen_psnr",
        "psnr",
        "ssim",
        "ciede2000",
        "max_change",
        "loss_gain",
        "latent_shift",
    }
    assert set(results.query("metric == 'max_change'").value) == {4}

    # The report can be published as it is.
    report = bench.path / "reports/pocket"
    for file in filter(Path.is_file, report.rglob("*")):
        assert file.suffix != ".png"
        assert not any(text in file.read_text() for text in ("<img src", str(bench.path), "my photos")), file
    private = bench.path / ".cloakbench/gallery/pocket/gallery.html"
    result.stdout.fnmatch_lines([f"Gallery of your own pictures*: {private}"])
    pictures = {file.name for file in private.parent.rglob("*.png")}
    assert len(pictures) > 10

    assert main(["report", "--publish-images"]) == 0
    assert {file.name for file in report.rglob("*.png")} == pictures
    assert not private.exists()
    assert main(["report"]) == 0
    assert not list(report.rglob("*.png"))
