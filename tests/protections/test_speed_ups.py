"""Work that is left out or shared changes nothing, and as much of the GPU's path as a CPU can run."""

from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from cloakbench.catalog import BUILT_IN
from cloakbench.diffusion.device import fit_to_device
from cloakbench.diffusion.hardware import Hardware
from cloakbench.diffusion.model import Model
from cloakbench.diffusion.sample import denoise, new_sampler
from cloakbench.errors import BrokenRun
from cloakbench.personalize.optimizer import Optimizer
from cloakbench.protections import ascent
from cloakbench.protections.losses import denoising_loss
from cloakbench.protections.surrogate import Surrogate
from cloakbench.protections.timesteps import Gradients


def test_probes_that_share_an_encoding_have_the_plain_gradients(task):
    one = task(clean=task().clean[:1])
    probes, timesteps = one.draws.of("abc"), [10, 500, 900]
    shared = Gradients(one, one.clean, one.model.embed(["a photo"])).at(timesteps, probes.restarted())
    D = denoising_loss(one, "a photo", {name: [t] for name, t in zip("abc", timesteps, strict=True)})
    plain = ascent.gradient(
        replace(one, draws=probes), lambda x, d: D(one.model.encode(x), d), one.clean.repeat(3, 1, 1, 1)
    )
    assert (shared - plain).norm() < 1e-4 * plain.norm()


@pytest.mark.parametrize("turn", [0, 1, 3])
def test_encoding_only_the_images_that_training_sees(task, method, weights_of, turn):
    def trained(prepare):
        surrogate = Surrogate(task(micro_batch=1), method("aspl")[1].train)
        surrogate.train(prepare(surrogate, task().support), turn=turn)
        return weights_of(surrogate.model.unet)

    assert torch.equal(trained(lambda surrogate, x: x), trained(Surrogate.encode))


def test_joined_weights_train_like_separate_ones(task, protect, monkeypatch):
    joined = protect("aspl", task(), rounds=2)
    monkeypatch.setattr("cloakbench.personalize.optimizer.MOST_JOINED", 0)
    assert (joined != protect("aspl", task(), rounds=2)).float().mean() < 0.005


@pytest.mark.parametrize("name", ["advdm", "fsgm", "aspl", "metacloak", "ace_attack"])
def test_the_work_that_estimates_and_timings_count_is_the_work_done(name, task, method, monkeypatch):
    (module, settings), calls = method(name, **{"rounds": 3} if name not in ("advdm", "fsgm") else {}), []
    for owner, function in ((ascent, "gradient"), (Optimizer, "step"), (Optimizer, "__enter__")):
        usual = getattr(owner, function)
        monkeypatch.setattr(owner, function, lambda *a, f=usual: calls.append(f.__name__) or f(*a))
    module.protect(task(), settings)
    work, unused = settings.work(1000), name == "metacloak"  # its pool's last step comes after the last snapshot
    assert [calls.count(c) for c in ("gradient", "__enter__", "step")] == [
        work.sign_steps,
        work.trainings,
        work.training_steps - unused,
    ]


@pytest.mark.parametrize("name", ["fsgm", "aspl", "metacloak", "caat", "ace_attack"])
def test_low_memory_gives_the_same_images(name, task, protect, model):
    more = {} if name in ("fsgm", "caat") else {"rounds": 2}
    thrifty = replace(model, hardware=Hardware(low_memory=True))
    assert (protect(name, task(model=thrifty), **more) != protect(name, task(), **more)).float().mean() < 0.005


def test_with_low_memory_training_recomputes_and_the_base_model_waits_on_the_host(task, method, model, monkeypatch):
    events, base = [], replace(model, hardware=Hardware(low_memory=True))
    monkeypatch.setattr(Model, "park", lambda self: events.append(self.unet is base.unet))
    surrogate = Surrogate(task(model=base), method("aspl", train={"steps": 1})[1].train)
    surrogate.model.unet.mid_block.resnets[1].norm1.register_forward_hook(lambda *_: events.append("pass"))
    surrogate.train(task().clean)
    assert events == [True, "pass", "pass"]
    assert not surrogate.model.unet.is_gradient_checkpointing


@pytest.mark.parametrize(
    ("gigabytes", "options", "fitted"),
    [(25, "", (True, 2)), (80, "", (False, 4)), (80, "--set low_memory=true", (True, 2))],
)
def test_settings_are_fitted_to_the_smallest_gpu(settings_from, monkeypatch, gigabytes, options, fitted):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda i: SimpleNamespace(total_memory=(99, gigabytes)[i] * 1e9)
    )
    settings = fit_to_device(settings_from(f"--preset full {options}"), "cuda")
    assert (settings.low_memory, settings.micro_batch) == fitted


@pytest.fixture
def without_values(model, noise_model, monkeypatch):
    """On torch's meta device, where reading a value, or mixing in a tensor of the host's, is an error."""
    monkeypatch.setattr(Model, "autocast", lambda self: torch.autocast("cpu", enabled=False))
    networks = {name: deepcopy(getattr(model, name)).to("meta") for name in ("vae", "unet", "text_encoder")}
    return replace(noise_model, **networks)


@pytest.mark.parametrize("name", BUILT_IN)
def test_no_sign_step_waits_for_the_device(name, task, method, without_values):
    (module, settings), task = method(name), task(model=without_values, clean=task().clean.to("meta"))
    assert ascent.sign_step(task, module.objective(task, settings), task.clean, 1).is_meta


def test_sampling_does_not_wait_for_the_device(task, without_values):
    z, text = torch.empty(2, 4, 16, 16, device="meta"), without_values.embed([""])
    assert denoise(without_values, z, text, text, 7.5, new_sampler(without_values, 5), task().draws).is_meta


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("where", ["value", "gradient"])
def test_one_bad_step_is_noticed_although_nobody_waits_for_it(task, bad, where):
    steps = iter(range(9))

    def objective(x, draws):
        if next(steps) == 1:
            x.register_hook(lambda g: g * bad if where == "gradient" else g)
            return x.sum(dim=(1, 2, 3)) + (bad if where == "value" else 0)
        return x.nan_to_num().sum(dim=(1, 2, 3))

    with pytest.raises(BrokenRun, match="not finite"):
        ascent.ascend(task(), objective, task().clean, ascent.Ascent(steps=4, step_levels=1))


@pytest.mark.long
@pytest.mark.parametrize("name", ["aspl", "disdiff"])
def test_compiled_networks_give_the_same_images_and_still_call_hooks(name, task, protect, model):
    compiled = replace(model, hardware=Hardware(compile="default"))
    assert (protect(name, task(model=compiled)) != protect(name, task())).float().mean() < 0.01
