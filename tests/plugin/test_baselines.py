import json

from cloakbench.analysis.regression import TYPICAL, VALUES
from cloakbench.cli import main

RUN = "--dataset faces --budget 8 --until protect --metrics psnr,loss_gain,latent_shift --method advdm,noise"

FLIP = """
from cloakbench.protections import advdm
objective = advdm.objective
advdm.objective = lambda *given: lambda x, draws, loss=objective(*given): -loss(x, draws)
"""

WRONG_CONTROL = """
from cloakbench.stages import Trainer, worker
Trainer.clean = lambda self, subject: worker.Output({}, True, images={"generated": subject.references})
"""


def test_a_baseline_passes_until_a_method_changes(bench):
    bench.run(f"{RUN} --save-baseline=base.json").assert_outcomes(passed=2)
    saved = (bench.path / "base.json").read_text()
    assert str(bench.path) not in saved

    # Saving a part keeps the rest.
    result = bench.run(f"{RUN} -k advdm --baseline=base.json --save-baseline=base.json")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["Against the baseline base.json: 1 unchanged, 1 not selected."])
    assert (bench.path / "base.json").read_text() == saved

    bench.patch(FLIP)
    result = bench.run(f"{RUN} --baseline=base.json --save-baseline=base.json --store=other")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        [
            "advdm-faces-eps08 moved from the baseline: different, and weaker by loss_gain*",
            "  perturbation values that differ: 0% → *% (tolerance 3.00%)",
            "  loss_gain: 0.* → * (tolerance ±0.0001)",
            "base.json was not written*",
        ]
    )
    assert (bench.path / "base.json").read_text() == saved
    assert "advdm-faces-eps08: different, and weaker by loss_gain" in bench.page()
    reports = (["report", store, "--baseline=base.json"] for store in ("other", ".cloakbench"))
    assert list(map(main, reports)) == [1, 0]

    # Repeated runs that differ, as on a GPU, set the tolerance. The patch stands in for the GPU.
    bench.run(f"{RUN} --calibrate-baseline=base.json").stderr.fnmatch_lines(["*Give it an empty store*"])
    bench.run(f"{RUN} --calibrate-baseline=base.json --store=repeat").assert_outcomes(passed=2)
    spreads = [set(cell["spread"]) for cell in json.loads((bench.path / "base.json").read_text())["cells"]]
    assert spreads == [{VALUES, TYPICAL, "psnr", "loss_gain", "latent_shift"}, set()]
    assert bench.run(f"{RUN} --baseline=base.json --store=other").ret == 0


def test_a_changed_adversary_moves_the_controls(bench):
    run = "--dataset faces --budget 8 --method noise --subjects 1"
    bench.run(f"{run} --save-baseline=base.json").assert_outcomes(passed=1)
    bench.patch(WRONG_CONTROL)
    result = bench.run(f"{run} --baseline=base.json")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["clean-faces moved from the baseline: the adversary or a metric has changed"])
