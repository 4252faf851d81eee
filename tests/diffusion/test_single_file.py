"""Single files, made by writing the pocket model under the names that Stable Diffusion's original code uses."""

import re

import pytest
import torch
from safetensors.torch import save_file

from cloakbench.config.schema import ModelSettings
from cloakbench.diffusion.checkpoint import locate
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.load import load_model
from cloakbench.diffusion.pixels import to_tensor
from cloakbench.errors import InputError
from cloakbench.personalize.dreambooth import dreambooth

UNET = [
    (r"(resnets\.\d\.)norm1", r"\1in_layers.0"),
    (r"(resnets\.\d\.)conv1", r"\1in_layers.2"),
    (r"(resnets\.\d\.)norm2", r"\1out_layers.0"),
    (r"(resnets\.\d\.)conv2", r"\1out_layers.3"),
    ("time_emb_proj", "emb_layers.1"),
    ("conv_shortcut", "skip_connection"),
    (r"time_embedding.linear_(\d)", lambda m: f"time_embed.{2 * int(m[1]) - 2}"),
    ("^conv_in", "input_blocks.0.0"),
    ("^conv_norm_out", "out.0"),
    ("^conv_out", "out.2"),
    ("down_blocks.0.downsamplers.0.conv", "input_blocks.2.0.op"),
    ("up_blocks.0.upsamplers.0", "output_blocks.1.2"),
    (r"down_blocks.(\d).(\w+).0", lambda m: f"input_blocks.{2 * int(m[1]) + 1}.{int(m[2] == 'attentions')}"),
    (r"up_blocks.(\d).(\w+).(\d)", lambda m: f"output_blocks.{2 * int(m[1]) + int(m[3])}.{int(m[2] == 'attentions')}"),
    (r"mid_block.(\w+).(\d)", lambda m: f"middle_block.{1 if m[1] == 'attentions' else 2 * int(m[2])}"),
]
VAE = [
    ("conv_norm_out", "norm_out"),
    ("conv_shortcut", "nin_shortcut"),
    (r"mid_block.resnets.(\d)", lambda m: f"mid.block_{int(m[1]) + 1}"),
    (r"samplers.0", "sample"),
    ("resnets", "block"),
    ("down_blocks", "down"),
    (r"up_blocks.(\d)", lambda m: f"up.{2 - int(m[1])}"),
]
OPEN_CLIP = [
    ("embeddings.position_embedding.weight", "positional_embedding"),
    ("embeddings.token_embedding", "token_embedding"),
    ("final_layer_norm", "ln_final"),
    ("encoder.layers", "transformer.resblocks"),
    (r"layer_norm(\d)", r"ln_\1"),
    ("fc1", "c_fc"),
    ("fc2", "c_proj"),
    ("self_attn", "attn"),
]


def renamed(network, prefix, rules):
    tensors = {}
    for key, value in network.state_dict().items():
        for pattern, replacement in rules:
            key = re.sub(pattern, replacement, key)
        tensors[prefix + key] = value.contiguous()
    return tensors


def original_names(model, version):
    tensors = renamed(model.unet, "model.diffusion_model.", UNET) | renamed(model.vae, "first_stage_model.", VAE)
    if version == 1:
        return tensors | renamed(model.text_encoder, "cond_stage_model.transformer.text_model.", [])
    text = renamed(model.text_encoder, "cond_stage_model.model.", OPEN_CLIP)
    for key in [key for key in text if ".q_proj." in key]:
        parts = [text.pop(key.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        text[key.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    return tensors | text | {"cond_stage_model.model.text_projection": torch.eye(model.text_encoder.config.hidden_size)}


@pytest.fixture
def load(pocket, tmp_path):
    def save_and_load(tensors, **settings):
        save_file(tensors, tmp_path / "sd.safetensors")
        settings = ModelSettings(source=str(tmp_path / "sd.safetensors"), layout=pocket.model.source, **settings)
        return load_model(locate(settings))

    return save_and_load


@pytest.mark.parametrize("version", [1, 2])
def test_a_single_file_gives_the_same_model_as_its_folder(load, model, weights_of, version):
    loaded = load(original_names(model, version))
    for network in ("unet", "vae", "text_encoder"):
        assert torch.equal(weights_of(getattr(loaded, network)), weights_of(getattr(model, network)))
    torch.testing.assert_close(loaded.embed(["a photo"]), model.embed(["a photo"]))
    assert loaded.sampler.config.prediction_type == "v_prediction"


def test_half_precision_loads_as_fp32(load, model):
    loaded = load({key: value.half() for key, value in original_names(model, 1).items()})
    networks = (loaded.unet, loaded.vae, loaded.text_encoder)
    assert {weight.dtype for network in networks for weight in network.parameters()} == {torch.float32}


def test_a_noise_predictor_is_recognized_whatever_the_layout_says(load, noise_model, pocket, face):
    images, train = (
        noise_model.encode(to_tensor(face.protect)),
        pocket.train.model_copy(update={"steps": 120, "lr": 2e-3}),
    )
    draws, prompts = Draws(0, "faces", "anna", "test"), pocket.dataset["faces"]
    dreambooth(converted := noise_model.copy(), images, images, prompts, train, draws, micro_batch=8)
    assert load(original_names(converted, 2)).sampler.config.prediction_type == "epsilon"


def test_the_user_has_the_last_word_on_the_prediction(load, model):
    assert load(original_names(model, 1), prediction="epsilon").sampler.config.prediction_type == "epsilon"


@pytest.mark.parametrize(
    ("dropped", "message"), [("cond_stage_model", "a LoRA or a VAE"), ("middle_block.1.norm", "lacks|Cannot load")]
)
def test_a_partial_file_is_refused(load, model, dropped, message):
    with pytest.raises(InputError, match=message):
        load({key: value for key, value in original_names(model, 1).items() if dropped not in key})


def test_a_ckpt_file_is_not_unpickled(tmp_path):
    torch.save({}, tmp_path / "sd.ckpt")
    with pytest.raises(InputError, match=r"not a \.safetensors file"):
        locate(ModelSettings(source=str(tmp_path / "sd.ckpt")))
