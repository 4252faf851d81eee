import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from cloakbench.config.schema import ModelSettings
from cloakbench.diffusion.checkpoint import locate
from cloakbench.diffusion.load import load_model
from cloakbench.errors import InputError

UNET = "unet/diffusion_pytorch_model.safetensors"


@pytest.fixture
def folder(pocket, tmp_path):
    return Path(shutil.copytree(pocket.model.source, tmp_path / "my model"))


def load(folder, **settings):
    return load_model(locate(ModelSettings(source=str(folder), **settings)))


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_half_precision_and_pickled_files_load_as_fp32(folder, model, weights_of):
    unet, text = folder / UNET, folder / "text_encoder/model.safetensors"
    save_file({key: value.half() for key, value in load_file(unet).items()}, unet.with_suffix(".fp16.safetensors"))
    # As older versions of transformers saved it, which is how Stable Diffusion is published.
    old = {f"text_model.{key.removeprefix('text_model.')}": value for key, value in load_file(text).items()}
    torch.save(old, text.with_name("pytorch_model.bin"))
    unet.unlink()
    text.unlink()
    loaded = load(folder)
    torch.testing.assert_close(weights_of(loaded.unet), weights_of(model.unet).half().float(), rtol=0, atol=0)
    assert torch.equal(weights_of(loaded.text_encoder), weights_of(model.text_encoder))


def test_code_in_a_checkpoint_is_ignored(folder, tmp_path):
    for file in ("pipeline.py", "unet/custom.py", "text_encoder/custom.py", "tokenizer/custom.py"):
        (folder / file).write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit(
        folder / "model_index.json",
        _class_name=["pipeline", "Mine"],
        unet=["custom", "Mine"],
        safety_checker=["a", "B"],
    )
    edit(folder / "text_encoder/config.json", auto_map={"AutoModel": "custom.Mine", "AutoConfig": "custom.Mine"})
    edit(folder / "tokenizer/tokenizer_config.json", auto_map={"AutoTokenizer": ["custom.Mine", None]})
    assert type(load(folder).unet).__name__ == "UNet2DConditionModel"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("safe", "pickled"),
    [(UNET, "diffusion_pytorch_model.bin"), ("text_encoder/model.safetensors", "pytorch_model.bin")],
)
def test_a_pickle_cannot_run_code(folder, tmp_path, safe, pickled):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (folder / safe).unlink()
    torch.save({"weight": Payload()}, (folder / safe).with_name(pickled))
    with pytest.raises(InputError, match="Cannot load the model my model"):
        load(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", [UNET, "text_encoder/model.safetensors"])
def test_missing_weights_are_not_filled_in_at_random(folder, name):
    tensors = {key: value.clone() for key, value in load_file(folder / name).items()}
    save_file(dict(list(tensors.items())[1:]), folder / name, {"format": "pt"})
    with pytest.raises(InputError, match="lacks 1 weights"):
        load(folder)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: shutil.rmtree(folder / "unet"), "has no unet/config.json"),
        (lambda folder: (folder / UNET).unlink(), f"has no {UNET}"),
        (lambda folder: (folder / UNET).write_text("version https://git-lfs"), "Cannot load the model"),
        (lambda folder: edit(folder / "unet/config.json", addition_embed_type="text_time"), "SDXL"),
        (lambda folder: edit(folder / "unet/config.json", in_channels=9), "inpainting"),
        (
            lambda folder: edit(folder / "scheduler/scheduler_config.json", prediction_type="sample"),
            "predicting sample",
        ),
        (lambda folder: edit(folder / "scheduler/scheduler_config.json", _class_name="utils"), "scheduler"),
        (shutil.rmtree, "my model is not on disk"),
    ],
)
def test_an_unusable_folder_is_explained(folder, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=message):
        load(folder)


def test_the_size_that_a_model_was_made_for(folder):
    edit(folder / "unet/config.json", sample_size=96)
    edit(folder / "vae/config.json", block_out_channels=[128, 256, 512, 512])
    assert locate(ModelSettings(source=str(folder))).native_size == 768


def test_an_old_scheduler_config_predicts_noise_and_does_not_clip(folder):
    config = {
        "_class_name": "DDIMScheduler",
        "beta_start": 0.00085,
        "beta_end": 0.012,
        "beta_schedule": "scaled_linear",
    }
    (folder / "scheduler/scheduler_config.json").write_text(json.dumps(config))
    sampler = load(folder).sampler.config
    assert (sampler.prediction_type, sampler.clip_sample, sampler.steps_offset) == ("epsilon", False, 1)


@pytest.mark.parametrize(
    ("pipeline", "network", "family"),
    [
        ("StableDiffusionXLPipeline", "unet", "SDXL"),
        ("StableDiffusion3Pipeline", "transformer", "Stable Diffusion 3"),
        ("FluxPipeline", "transformer", "FLUX"),
        ("PixArtAlphaPipeline", "transformer", r"a diffusion transformer \(PixArtAlphaPipeline\)"),
    ],
)
def test_a_folder_of_another_family_is_named(tmp_path, pipeline, network, family):
    (tmp_path / "model_index.json").write_text(json.dumps({"_class_name": pipeline}))
    (tmp_path / network).mkdir()
    (tmp_path / network / "config.json").write_text("{}")
    with pytest.raises(InputError, match=rf" is {family}, .*1\.x and 2\.x"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("key", "family"),
    [
        ("conditioner.embedders.1.model.ln_final.weight", "SDXL"),
        ("model.diffusion_model.joint_blocks.0.x_block.attn.qkv.weight", "Stable Diffusion 3"),
        ("double_blocks.0.img_attn.qkv.weight", "FLUX"),
        ("lora_unet_double_blocks_0_img_attn_qkv.lora_down.weight", "a LoRA"),
    ],
)
def test_a_single_file_of_another_family_is_named(tmp_path, key, family):
    save_file({key: torch.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=rf"model\.safetensors is {family}, .*1\.x and 2\.x"):
        load(tmp_path / "model.safetensors")


def test_a_single_file_for_inpainting_is_refused(tmp_path):
    tensors = {
        "model.diffusion_model.input_blocks.0.0.weight": torch.zeros(320, 9, 3, 3),
        "model.diffusion_model.out.2.weight": torch.zeros(4, 320, 3, 3),
        "first_stage_model.encoder.conv_in.weight": torch.zeros(1),
    }
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="as for inpainting"):
        load(tmp_path / "model.safetensors")
