"""SD 2.1 at 512 px under `low_memory`, counted tensor by tensor without any values, so that no GPU is needed.

It is an upper bound on the tensors: activations count as fp32, and autocast's copies of the weights on top of them.
"""

import weakref
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cloakbench.catalog import BUILT_IN
from cloakbench.diffusion.device import fit_to_device
from cloakbench.diffusion.hardware import Hardware
from cloakbench.diffusion.model import Model
from cloakbench.protections.ascent import sign_step
from cloakbench.stages.method import ConfiguredMethod

LIMIT = 24 * 2**30 - 10**9  # a 24 GB card, less CUDA's own needs


class Peak(TorchDispatchMode):
    """Of the bytes that are allocated within it."""

    def __init__(self, model):
        super().__init__()
        self.now = self.peak = 0
        self._seen = {
            id(w.untyped_storage()) for n in (model.vae, model.unet, model.text_encoder) for w in n.parameters()
        }

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        out = operator(*args, **(kwargs or {}))
        for storage in (leaf.untyped_storage() for leaf in tree_leaves(out) if torch.is_tensor(leaf) and leaf.is_meta):
            if id(storage) not in self._seen:
                self._seen.add(id(storage))
                self.now += storage.nbytes()
                weakref.finalize(storage, self._free, id(storage), storage.nbytes())
        self.peak = max(self.peak, self.now)
        return out

    def _free(self, key, size):
        self._seen.remove(key)
        self.now -= size


def fused_attention(q, k, v, *_, **__):
    return torch.ops.aten._scaled_dot_product_efficient_attention(q, k, v, None, True)[0]


@pytest.fixture
def full_size(sd21, noise_model, monkeypatch):
    monkeypatch.setattr(Model, "autocast", lambda self: nullcontext())
    monkeypatch.setattr(Model, "_place", lambda self, device: None)
    monkeypatch.setattr("torch.nn.functional.scaled_dot_product_attention", fused_attention)
    with torch.device("meta"):
        networks = {name: network.requires_grad_(False).eval() for name, network in sd21(1).items()}
    return replace(noise_model, hardware=Hardware(low_memory=True), **networks)


@pytest.mark.parametrize("name", [*sorted(set(BUILT_IN) - {"noise"}), "simfeat", "dreambooth"])
def test_memory(name, full_size, settings_from, counted):
    model, settings = full_size, fit_to_device(settings_from("--preset full --set low_memory=true"), "cpu")
    method = ConfiguredMethod("aspl" if name == "dreambooth" else name, "faces", settings)
    task = method.task("a", dict.fromkeys("0123", np.zeros((512, 512, 3), np.uint8)), 8, model, Path())
    trainable = [*model.unet.parameters(), *model.text_encoder.parameters()]
    weights, vae = sum(w.nbytes for w in trainable), sum(w.nbytes for w in model.vae.parameters())
    peaks = []
    if name != "dreambooth":  # beside the base model, and perhaps a copy of it
        with Peak(model) as attack:
            sign_step(task, method.entry.load().objective(task, method.settings), task.clean, 1)
        peaks.append(weights * (2.5 if method.trains or name == "caat" else 1.5) + attack.peak)
    if method.trains and name != "ace_attack":  # with the base model parked: a copy, its gradients, two moments
        posterior, train = model.encode(task.clean[: settings.micro_batch]), method.settings.train
        for weight in trainable:
            weight.requires_grad_()
        with model.training(), Peak(model) as training:
            for _ in range(0, train.instance_batch + train.class_batch, settings.micro_batch):
                text = model.embed(["a", "b"])
                model.denoising_loss(posterior, text, task.draws[: len(posterior)]).sum().backward()
        peaks.append(3.5 * weights + training.peak)
    counted[name] = vae + max(peaks)
    assert counted[name] < LIMIT
