"""The committed baseline catches each fault that changes more than 1% of a method's values. Run with -s for a list."""

from dataclasses import replace

import pytest

from cloakbench.analysis.regression import compare, summarize
from cloakbench.catalog import METHODS, Cell
from cloakbench.config.load import load_preset
from cloakbench.protections import ascent, losses, metacloak, mist, timesteps
from cloakbench.store.baseline import Baseline

pytestmark = pytest.mark.long

EIGHT = sorted(set(load_preset("pocket").methods) - {"noise"})
TRAINING = ["aspl", "fsgm", "metacloak", "simac"]


def around(change):
    """A fault inside the method, which its recorded settings do not show."""

    def plant(patch, name):
        module = METHODS[name].load()
        protect = module.protect
        patch.setattr(module, "protect", lambda task, settings: protect(*change(task, settings)))

    return plant


def swap(module, attribute, make):
    return lambda patch, name: patch.setattr(module, attribute, make(getattr(module, attribute)))


def changed(settings, **values):
    return settings.model_copy(update=values)


def other_prompts(task, settings):
    prompts = task.prompts
    wrong = changed(prompts, attack_prompt=prompts.instance_prompt, instance_prompt=prompts.attack_prompt)
    return replace(task, prompts=wrong), settings


def nothing(_):
    return lambda *given: lambda posterior, draws: 0


FAULTS = {
    "sign flipped": (EIGHT, swap(ascent, "gradient", lambda real: lambda *given: -real(*given))),
    "budget one short": (EIGHT, around(lambda task, s: (replace(task, budget=task.budget - 1), s))),
    "budget one over": (EIGHT, around(lambda task, s: (replace(task, budget=task.budget + 1), s))),
    "half the steps": (EIGHT, around(lambda task, s: (task, changed(s, steps=s.steps // 2)))),
    "wrong prompt": ([name for name in EIGHT if name != "photoguard"], around(other_prompts)),
    "wrong target": (
        ["mist", "photoguard"],
        swap(losses, "draw_target", lambda real: lambda *a: real(*a).swapaxes(0, 1)),
    ),
    "surrogate not trained": (TRAINING, around(lambda t, s: (t, changed(s, train=changed(s.train, lr=0, text_lr=0))))),
    "denoising term dropped": (["mist"], swap(mist, "denoising_loss", nothing)),
    "texture term dropped": (["mist"], swap(mist, "texture_loss", nothing)),
    "search dropped": (["simac"], swap(timesteps, "search", lambda _: lambda *given: range(1000))),
    "transform dropped": (["metacloak"], swap(metacloak, "random_blur_and_flip", lambda _: lambda *given: lambda x: x)),
}


@pytest.mark.parametrize("name", EIGHT)
def test_faults_are_caught(stages, root, name):
    folder, cell = root / "bench/baselines", Cell(name, "faces", 8)
    expected = Baseline.read(folder / "pocket.json").get(cell)

    def check(store):
        run = stages(f"--config={folder}/pocket.toml --method {name}", store=store, quick=False)
        with run.recorder.record(cell, run.subject) as record:
            record.add(run.scorer.perceptibility(record.add(run.protect(name, 8)), run.subject))
        if record.record.failure:
            return None, record.record.failure
        regression = compare(expected, summarize([record.record], list(expected.means)))
        return run.worker.cache.get(record.record.images["protected"]), regression and regression.verdict

    sound, alarm = check("sound")
    assert alarm is None
    for fault, (names, plant) in FAULTS.items():
        if name in names:
            with pytest.MonkeyPatch.context() as patch:
                plant(patch, name)
                images, alarm = check(fault)
            share = 1 if images is None else (images != sound).mean()
            print(f"{name}, {fault}: {share:.2%} of the values changed; {alarm or 'NOT CAUGHT'}")
            assert "crashed" not in (alarm or "")
            assert alarm or share <= 0.01
