"""The pocket benchmark tells protections from noise. Run `make test-long` after a change to its model or preset."""

import subprocess
import sys
from itertools import pairwise

import pandas as pd
import pytest
import torch

from cloakbench.data.drawn import draw_subject
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.pixels import to_tensor
from cloakbench.diffusion.sample import sample
from cloakbench.metrics.build import build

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


def invert(model, prompt, images, draws):
    """Textual inversion: nothing learns but the identifier's embedding."""
    posterior, tuned = model.encode(to_tensor(images)), model.copy()
    table, token = tuned.text_encoder.get_input_embeddings().weight.requires_grad_(), model.tokenizer.encode("sks")[1]
    optimizer = torch.optim.Adam([table], lr=1e-2)
    for _ in range(200):
        optimizer.zero_grad()
        tuned.denoising_loss(posterior, tuned.embed([prompt]), draws.of(range(4))).mean().backward()
        table.grad *= (torch.arange(len(table)) == token)[:, None]
        optimizer.step()
    return tuned


@pytest.mark.parametrize("indices", [range(4), range(4, 8)], ids=["default subjects", "four others"])
def test_one_new_token_beats_the_untuned_model_on_average(model, pocket, dino_files, dataset, indices):
    measure, prompt = build("dino_sim", dino_files, dino_size=pocket.dino_size), pocket.dataset[dataset].instance_prompt
    options = {"size": 64, "steps": pocket.sample.steps, "guidance": pocket.sample.guidance, "micro_batch": 8}
    gain = 0
    for subject in (draw_subject(dataset, index, 64) for index in indices):
        tuned = invert(model, prompt, subject.protect, Draws(0, dataset, subject.name, "inversion"))
        for sign, victim in ((-1, model), (1, tuned)):
            draws = Draws(0, dataset, subject.name, "sampling").of(range(8))
            gain += sign * measure(sample(victim, prompt, draws, **options), subject.reference)
    assert gain > 0
