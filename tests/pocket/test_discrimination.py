"""The pocket benchmark tells protections from noise. Run `make test-long` after a change to its model or preset."""

import subprocess
import sys
from itertools import pairwise

import pandas as pd
import pytest

pytestmark = [pytest.mark.long, pytest.mark.parametrize("dataset", ["faces", "paintings"])]

ATTACKS = ["advdm", "mist", "photoguard"]


@pytest.fixture(scope="module")
def results(root, tmp_path_factory, dino_files):
    out, store = tmp_path_factory.mktemp("report"), root / ".cloakbench" / "discrimination"
    options = ["--method=advdm,mist,noise,photoguard", "--budget=4,8,16", "--subjects=8", f"--report-dir={out}", "-n2"]
    subprocess.run([sys.executable, "-m", "pytest", "bench", *options, f"--store={store}"], cwd=root, check=True)
    return pd.read_csv(out / "results.csv").query("metric == 'dino_sim'")


@pytest.fixture(params=[slice(0, 4), slice(4, 8)], ids=["default subjects", "four others"])
def likeness(request, results, dataset):
    """Subjects by (method, budget)."""
    table = results[results.dataset == dataset].pivot(index="subject", columns=["method", "budget"], values="value")
    assert len(table) == 8
    return table.iloc[request.param]


def test_fine_tuning_beats_the_untuned_model_on_every_subject(likeness):
    assert (likeness["clean", 0] > likeness["untuned", 0]).all()


@pytest.mark.parametrize("method", ATTACKS)
def test_at_budget_16_it_beats_noise_on_every_subject(likeness, method):
    assert (likeness[method, 16] < likeness["noise", 16]).all()


@pytest.mark.parametrize("method", ATTACKS)
def test_the_damage_grows_with_the_budget(likeness, method):
    assert all(small > large for small, large in pairwise(likeness[method, budget].mean() for budget in (4, 8, 16)))
