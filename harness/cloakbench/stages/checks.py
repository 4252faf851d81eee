"""Seeing that the model and the machine can do what some settings ask."""

from typing import TYPE_CHECKING

from cloakbench.config.schema import Precision, TrainSettings
from cloakbench.errors import InputError, first_line
from cloakbench.stages.method import ConfiguredMethod

if TYPE_CHECKING:
    from cloakbench.diffusion.model import Model


def check_method(method: ConfiguredMethod, model: "Model", device: str) -> None:
    from cloakbench.diffusion.attention import token_positions

    model.tokenize(list(method.prompts.values()))
    if method.entry.needs_identifier:
        token_positions(model, method.prompts["instance_prompt"], method.identifier)
    if method.trains:
        train, prefix = method.settings.train, f"method.{method.name}."
        check_training(prefix, train, f"{prefix}train.precision", train.precision, model.timesteps, device)


def check_training(
    prefix: str, train: TrainSettings, key: str, precision: Precision, timesteps: int, device: str
) -> None:
    """See that this machine can fine-tune with these settings."""
    import torch

    from cloakbench.personalize.optimizer import make_accelerator, make_adamw

    check_sampling_steps(f"{prefix}train.class_steps", train.class_steps, timesteps)
    try:
        make_accelerator(device.partition(":")[0], precision)
    except ValueError as error:
        raise InputError(f"{first_line(error)}. Use --set {key}=fp32.") from None
    if train.optimizer != "adamw":
        unet, text = (torch.zeros(4096, device=device, requires_grad=True) for _ in range(2))
        (unet + text).sum().backward()
        try:
            make_adamw([unet], [text], train).step()
        except Exception as error:  # bitsandbytes has no one error for a device or build that it does not support
            problem = f"bitsandbytes' 8-bit AdamW does not work on {device} here: {first_line(error)}"
            raise InputError(f"{problem}. Use --set {prefix}train.optimizer=adamw.") from None


def check_sampling_steps(key: str, steps: int, timesteps: int) -> None:
    if steps >= timesteps:
        raise InputError(f"Setting {key} = {steps}: it must be below the model's {timesteps} timesteps.")
