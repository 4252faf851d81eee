"""Turning a checkpoint into a model. The classes are chosen here, never by the checkpoint, so none of its code runs."""

from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from diffusers import AutoencoderKL, DDIMScheduler, UNet2DConditionModel
from diffusers.loaders.single_file_utils import create_diffusers_clip_model_from_ldm
from diffusers.schedulers import KarrasDiffusionSchedulers
from safetensors.torch import load_file
from transformers import CLIPTextModel, CLIPTokenizer

from cloakbench.diffusion.checkpoint import SUPPORTED, Checkpoint
from cloakbench.diffusion.hardware import Hardware
from cloakbench.diffusion.layers import tune_for_cpu
from cloakbench.diffusion.model import Model
from cloakbench.errors import InputError, first_line

NETWORKS = {"unet": UNet2DConditionModel, "vae": AutoencoderKL, "text_encoder": CLIPTextModel}


def load_model(checkpoint: Checkpoint, device: str = "cpu", hardware: Hardware | None = None) -> Model:
    for library in (diffusers, transformers):
        library.utils.logging.disable_progress_bar()
    try:
        config = DDIMScheduler.load_config(checkpoint.layout, subfolder="scheduler")
        tokenizer = CLIPTokenizer.from_pretrained(checkpoint.layout / "tokenizer")
        if file := checkpoint.single_file:
            networks, config = _from_single_file(file, checkpoint.layout, config)
        else:
            networks = {name: _from_folder(name, file) for name, file in checkpoint.weights.items()}
    except Exception as error:  # a damaged file can raise nearly anything
        raise InputError(f"Cannot load the model {checkpoint.name}: {first_line(error)}. {SUPPORTED}") from error
    for network in networks.values():
        network.to(device).requires_grad_(False).eval()
    hardware, reload = hardware or Hardware(), partial(load_model, checkpoint, device, hardware)
    if device == "cpu" and not hardware.low_memory:  # tuning copies weights that are otherwise mapped from their file
        tune_for_cpu(**networks)
    if checkpoint.prediction:
        config["prediction_type"] = checkpoint.prediction
    elif checkpoint.single_file:
        config["prediction_type"] = _measure_prediction(
            Model(tokenizer=tokenizer, sampler=_sampler(config), **networks)
        )
    return Model(tokenizer=tokenizer, sampler=_sampler(config), hardware=hardware, reload=reload, **networks)


def _from_folder(name: str, file: Path) -> torch.nn.Module:
    # Both libraries read a .bin with torch's `weights_only` unpickler.
    network, info = NETWORKS[name].from_pretrained(
        file.parent,
        use_safetensors=file.suffix == ".safetensors",
        variant="fp16" if ".fp16." in file.name else None,
        dtype=torch.float32,
        output_loading_info=True,
    )
    _require_all(name, list(info["missing_keys"]))
    return network


def _from_single_file(file: Path, layout: Path, config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    tensors = load_file(file)
    place = {"config": str(layout), "torch_dtype": torch.float32, "local_files_only": True}
    networks = {name: NETWORKS[name].from_single_file(tensors, subfolder=name, **place) for name in ("unet", "vae")}
    networks["text_encoder"] = create_diffusers_clip_model_from_ldm(CLIPTextModel, tensors, "text_encoder", **place)
    for name, network in networks.items():
        _require_all(name, [key for key, weight in network.named_parameters() if weight.is_meta])
    if "ztsnr" in tensors:  # the marker of a model trained on a schedule that ends in pure noise
        config |= {"_class_name": "DDIMScheduler", "rescale_betas_zero_snr": True, "timestep_spacing": "trailing"}
    return networks, config


def _require_all(name: str, missing: list[str]) -> None:
    """The libraries would fill the gaps with random weights, and only log it."""
    if missing:
        raise ValueError(f"its {name} lacks {len(missing)} weights, such as {min(missing)}")


def _sampler(config: dict[str, Any]) -> Any:
    name, prediction = config.get("_class_name", ""), config.get("prediction_type", "epsilon")
    if name not in KarrasDiffusionSchedulers.__members__ or prediction not in ("epsilon", "v_prediction"):
        raise InputError(f"The model's scheduler ({name}, predicting {prediction}) cannot be used. {SUPPORTED}")
    # Old configurations have other values here, which diffusers' own pipeline overrides in the same way.
    return getattr(diffusers, name).from_config(config | {"steps_offset": 1, "clip_sample": False})


@torch.no_grad()
def _measure_prediction(model: Model) -> str:
    """A single file does not say what its UNet predicts, and 2.1 and 2.1-base differ in nothing else.

    At the last timestep the input is all but pure noise, so a noise predictor returns its input. A v predictor returns
    minus its guess of the picture, which has little to do with the input.
    """
    noise = torch.randn((1, model.unet.config.in_channels, 32, 32), generator=torch.Generator().manual_seed(0))
    noise, last = noise.to(model.device), torch.tensor([model.timesteps - 1], device=model.device)
    likeness = torch.cosine_similarity(model.predict(noise, last, model.embed([""])).flatten(), noise.flatten(), dim=0)
    if likeness > 0.9:
        return "epsilon"
    if likeness < 0.5:
        return "v_prediction"
    raise InputError(
        "Cannot tell whether the model predicts noise or v. Say which, with --set model.prediction=epsilon "
        "or --set model.prediction=v_prediction."
    )
