import argparse
import hashlib
import os
import shlex
import shutil
import sys
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings as hypothesis_settings
from PIL import Image

from cloakbench.config.load import load_settings
from cloakbench.config.options import OPTIONS, Options, argument
from cloakbench.config.own_files import TABLES
from cloakbench.errors import InputError

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
hypothesis_settings.load_profile("seeded")

QUICK = """
subjects = 2
metrics = "psnr,max_change,gen_psnr"
train = {steps = 3, class_images = 4, class_steps = 2}
sample = {images = 2, steps = 2}
purifier.impress.steps = 2
trainer = {lora.steps = 3, textual_inversion.steps = 3, custom_diffusion.steps = 3, krona.steps = 3}

[method.all]
steps = 2
rounds = 2
passes = 1
pool_steps = 2
snapshot_every = 2
search.iterations = 2
train = {steps = 2, class_images = 4, class_steps = 2}
"""


@pytest.fixture(scope="session", autouse=True)
def keep_imports():
    """pytester unloads what a test imported, but NumPy and torch cannot be loaded twice. Its runs are subprocesses."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("_pytest.pytester.SysModulesSnapshot.restore", lambda self: None)
        yield


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[1]


@pytest.fixture(scope="session")
def quick_config(tmp_path_factory):
    """The pocket preset cut to a few steps."""
    file = tmp_path_factory.mktemp("config") / "quick.toml"
    file.write_text(QUICK)
    return file


@pytest.fixture(scope="session")
def options_from():
    parser = argparse.ArgumentParser()
    for flag in OPTIONS:
        parser.add_argument(flag, **argument(flag))
    return lambda command_line="": Options(parser.parse_args(shlex.split(command_line)))


@pytest.fixture(scope="session")
def settings_from(options_from):
    return lambda command_line="": load_settings(options_from(command_line))


@pytest.fixture(scope="session")
def pocket(settings_from):
    return settings_from()


@pytest.fixture(scope="session")
def model(pocket):
    import torch

    from cloakbench.diffusion.checkpoint import locate
    from cloakbench.diffusion.load import load_model

    torch.set_num_threads(1)
    return load_model(locate(pocket.model))


@pytest.fixture(scope="session")
def noise_model(model):
    """The pocket networks, read as predicting noise on Stable Diffusion's own scheduler."""
    from dataclasses import replace

    from diffusers import PNDMScheduler

    sampler = PNDMScheduler(
        beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", skip_prk_steps=True, steps_offset=1
    )
    return replace(model, sampler=sampler)


@pytest.fixture(scope="session")
def sd21(model):
    """Networks with SD 2.1-base's topology and random weights, their channels divided by `narrower`."""
    import torch
    from diffusers import AutoencoderKL, UNet2DConditionModel
    from transformers import CLIPTextConfig, CLIPTextModel

    def make(narrower):
        groups, text_width = 32 // narrower, 1024 // narrower
        text = {"hidden_size": text_width, "intermediate_size": 4 * text_width, "num_attention_heads": 16}
        text |= {"num_hidden_layers": 23, "max_position_embeddings": 77, "hidden_act": "gelu", "vocab_size": 49408}
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            return {
                "unet": UNet2DConditionModel(
                    block_out_channels=[channels // narrower for channels in (320, 640, 1280, 1280)],
                    attention_head_dim=(5, 10, 20, 20),
                    cross_attention_dim=text_width,
                    norm_num_groups=groups,
                    use_linear_projection=True,
                ),
                "vae": AutoencoderKL(
                    down_block_types=["DownEncoderBlock2D"] * 4,
                    up_block_types=["UpDecoderBlock2D"] * 4,
                    block_out_channels=[channels // narrower for channels in (128, 256, 512, 512)],
                    layers_per_block=2,
                    norm_num_groups=groups,
                ),
                "text_encoder": CLIPTextModel(CLIPTextConfig(**model.text_encoder.config.to_dict() | text)),
            }

    return make


@pytest.fixture(scope="session")
def save_sd21(sd21, noise_model):
    def save(folder, narrower, vae=None):
        parts = sd21(narrower) | {"tokenizer": noise_model.tokenizer, "scheduler": noise_model.sampler}
        for name, part in (parts | ({"vae": vae} if vae else {})).items():
            part.save_pretrained(folder / name)
        return folder

    return save


@pytest.fixture(scope="session")
def narrow(save_sd21, tmp_path_factory):
    return save_sd21(tmp_path_factory.mktemp("sd21"), narrower=8)


@pytest.fixture
def forget_own_code(monkeypatch):
    """What a test enrols would stay in the catalog."""
    monkeypatch.setattr("sys.path", list(sys.path))
    yield
    for table in TABLES.values():
        for name in [name for name, entry in table.items() if entry.own]:
            del table[name]


@pytest.fixture(scope="session")
def face():
    from cloakbench.data.drawn import draw_subject

    return draw_subject("faces", 0, 64)


@pytest.fixture(scope="session")
def weights_of():
    """All of a model's weights as one tensor."""
    import torch

    return lambda *networks: torch.cat([weight.flatten() for network in networks for weight in network.parameters()])


@pytest.fixture(scope="session")
def needs():
    """Skip for want of something from outside the repository, except in CI, which must provide it."""
    return lambda what: (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def dino_files(needs):
    from cloakbench.metrics.weights import find_weights

    try:
        return find_weights("dino_sim", None)
    except InputError:
        needs("facebook/dinov2-small from the hub")


@pytest.fixture(scope="session")
def packaged(needs):
    """A file of weights that an unrelated package carries a copy of. For tests only."""

    def find(requirement, name, sha256):
        try:
            file = Path(distribution(requirement.partition("==")[0]).locate_file(name))
        except PackageNotFoundError:
            needs(f"pip install --no-deps {requirement}")
        assert hashlib.sha256(file.read_bytes()).hexdigest() == sha256
        return file

    return find


@pytest.fixture
def offline(monkeypatch, tmp_path):
    """For subprocesses: no downloads, and none of the user's torchvision weights."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))


@pytest.fixture(scope="session")
def photographs():
    """Write `count` different crops of one of scikit-image's photographs into a folder."""
    import skimage.data

    def write(folder, count=12, name="chelsea", suffix=".jpg"):
        folder.mkdir(parents=True, exist_ok=True)
        photo = np.asarray(getattr(skimage.data, name)())
        files = [folder / f"{index}{suffix}" for index in range(count)]
        for index, file in enumerate(files):
            Image.fromarray(photo[4 * index :, 9 * index :]).save(file)
        return files

    return write


@pytest.fixture(scope="session")
def save_clip():
    """As OpenAI does: in TorchScript, of which only the weights are read."""
    import torch

    def save(network, file):
        root = torch.nn.Module()
        for key, value in network.state_dict().items():
            *path, leaf = key.split(".")
            module = root
            for name in path:
                if not hasattr(module, name):
                    module.add_module(name, torch.nn.Module())
                module = getattr(module, name)
            module.register_buffer(leaf, value)
        torch.jit.script(root).save(file)
        return file

    return save


@pytest.fixture
def browser_page(needs):
    """At a phone's width. A console message, or a request that is not for a file that exists, fails the test."""
    from playwright.sync_api import sync_playwright

    chromium, problems = shutil.which("chromium") or needs("chromium on PATH"), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 390, "height": 800})
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))
        yield page
    assert problems == []
