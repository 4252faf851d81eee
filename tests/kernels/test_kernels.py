"""Each quick path against the library's plain one: values and gradients, under the same draws."""

from dataclasses import replace

import pytest
import torch
from diffusers import AutoencoderKL, StableDiffusionPipeline, UNet2DConditionModel
from torch.nn import functional
from transformers import CLIPTextModel

from cloakbench.config.schema import ModelSettings
from cloakbench.data.images import largest_change
from cloakbench.diffusion.checkpoint import locate
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.load import load_model
from cloakbench.diffusion.pixels import to_pixels
from cloakbench.diffusion.sample import sample
from cloakbench.kernels.attention import attention
from cloakbench.kernels.linear import linear


@pytest.fixture(autouse=True)
def on_any_cpu(monkeypatch):
    """oneDNN works without AVX-512 too; it is just no quicker."""
    monkeypatch.setattr("cloakbench.kernels.linear.AVAILABLE", torch.backends.mkldnn.is_available())
    monkeypatch.setattr("cloakbench.kernels.linear.FEWEST_PRODUCTS", 0)
    monkeypatch.setattr("cloakbench.kernels.attention.FEWEST_KEYS", 32)
    monkeypatch.setattr("cloakbench.kernels.attention.BLOCK_SCORES", 1000)


def assert_near(ours, plain, tolerance=1e-4):
    for a, b in zip(ours, plain, strict=True):
        assert (a - b).norm() <= tolerance * b.norm()


def derivatives(function, shapes, order=1):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    results = found = [function(*inputs)]
    for _ in range(order):
        found = torch.autograd.grad(sum(part.square().sum() for part in found), inputs, create_graph=order > 1)
        results = [*results, *found]
    return results


@pytest.mark.parametrize("shapes", [((2, 7, 5), (9, 5), (9,)), ((7, 9), (5, 9)), ((2, 3, 4, 6), (6, 6), (6,))])
def test_linear_to_the_second_derivative(shapes):
    assert_near(derivatives(linear, shapes, 2), derivatives(functional.linear, shapes, 2))


def test_attention_with_a_last_block_that_is_short():
    shapes = (2, 3, 50, 8), (2, 3, 70, 8), (2, 3, 70, 8)
    assert_near(derivatives(attention, shapes), derivatives(functional.scaled_dot_product_attention, shapes))


def test_attention_has_a_second_derivative_when_asked_for_in_torchs_way():
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        shapes = [(1, 1, 40, 4)] * 3
        assert_near(derivatives(attention, shapes, 2), derivatives(functional.scaled_dot_product_attention, shapes, 2))


def untuned(model, folder):
    classes = {"vae": AutoencoderKL, "unet": UNet2DConditionModel, "text_encoder": CLIPTextModel}
    return replace(model, **{name: network.from_pretrained(f"{folder}/{name}") for name, network in classes.items()})


@pytest.mark.parametrize(("kind", "size"), [("pocket", 64), ("sd21", 128), ("sd21", 72), ("sd15", 64)])
def test_the_tuned_model_has_the_plain_ones_loss_gradients_and_pictures(kind, size, pocket, narrow, tmp_path):
    folder = pocket.model.source if kind == "pocket" else narrow
    if kind == "sd15":  # it projects with 1×1 filters
        for part in narrow.iterdir():
            (tmp_path / part.name).mkdir() if part.name == "unet" else (tmp_path / part.name).symlink_to(part)
        config = UNet2DConditionModel.load_config(narrow / "unet") | {"use_linear_projection": False}
        UNet2DConditionModel.from_config(config).save_pretrained((folder := tmp_path) / "unet")
    ours = load_model(locate(ModelSettings(source=str(folder))))

    def computed(model):
        weights = [w.requires_grad_() for network in (model.unet, model.text_encoder) for w in network.parameters()]
        x = torch.rand((2, 3, size, size), generator=torch.Generator().manual_seed(0)).requires_grad_()
        posterior = model.encode(x)
        loss = model.denoising_loss(posterior, model.embed(["a photo"]), Draws(0, "", "", "").of(range(2)))
        of_pixels, *of_weights = torch.autograd.grad(loss.sum(), [x, *weights])
        return loss, of_pixels, torch.cat([part.flatten() for part in of_weights]), model.decode(posterior.mean)

    assert_near(computed(ours), computed(untuned(ours, folder)), 1e-3)


@pytest.mark.parametrize("sampler", ["DDIMScheduler", "PNDMScheduler", "EulerAncestralDiscreteScheduler"])
@pytest.mark.parametrize("guidance", [1.0, 3.0])
def test_sampling_is_diffusers_pipeline(model, noise_model, pocket, sampler, guidance):
    import diffusers

    config = dict(noise_model.sampler.config) | {"prediction_type": "v_prediction", "clip_sample": False}
    ours = replace(model, sampler=getattr(diffusers, sampler).from_config(config))
    plain, draws = untuned(ours, pocket.model.source), Draws(0, "", "", "").of(range(3))
    parts = plain.vae, plain.text_encoder, plain.tokenizer, plain.unet, ours.sampler.from_config(ours.sampler.config)
    pipeline, generators = (
        StableDiffusionPipeline(*parts, None, None, None, False),
        draws.restarted().generators("sampling"),
    )
    options = {"generator": generators, "guidance_scale": guidance, "output_type": "pt"}
    expected = to_pixels(2 * pipeline(["a photo"] * 3, 64, 64, 4, **options).images - 1)
    assert largest_change(sample(ours, "a photo", draws, size=64, steps=4, guidance=guidance), expected) <= 1
