"""The protections, and the controls beside them."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from cloakbench.catalog.own import Own


@dataclass(frozen=True)
class Method:
    title: str
    module: str  # holds `Settings`, `objective` and `protect`
    description: str
    needs_support: bool = False
    needs_identifier: bool = False
    shares_training: bool = False  # its surrogate serves every budget, so a subject's budgets are protected together
    prompts: tuple[str, ...] = ("instance_prompt", "class_prompt", "attack_prompt")  # those that it may read
    own: Own | None = None

    def load(self) -> Any:
        return self.own.definition if self.own else import_module(f"cloakbench.{self.module}")


_GENERIC, _PERSONAL = ("attack_prompt",), ("instance_prompt", "class_prompt")

METHODS = {
    "advdm": Method("AdvDM", "protections.advdm", "Raises the denoising loss of the base model.", prompts=_GENERIC),
    "aspl": Method(
        "ASPL",
        "protections.aspl",
        "Raises the denoising loss of a surrogate that is fine-tuned in turn with the attack.",
        prompts=_PERSONAL,
        needs_support=True,
    ),
    "fsgm": Method(
        "FSGM",
        "protections.fsgm",
        "Raises the denoising loss of a surrogate fine-tuned on other images of the subject. Its authors call it FSMG.",
        needs_support=True,
        prompts=_PERSONAL,
        shares_training=True,
    ),
    "metacloak": Method(
        "MetaCloak",
        "protections.metacloak",
        "Raises the denoising loss of a pool of surrogates, through a random blur and flip.",
        prompts=_PERSONAL,
    ),
    "mist": Method(
        "Mist",
        "protections.mist",
        "Raises the denoising loss and pulls the latent towards a pattern.",
        prompts=_GENERIC,
    ),
    "noise": Method(
        "Noise", "protections.noise", "Control: every value moved by the whole budget, at random.", prompts=_GENERIC
    ),
    "photoguard": Method(
        "PhotoGuard", "protections.photoguard", "Pulls the latent towards a pattern.", prompts=_GENERIC
    ),
    "sds": Method(
        "SDS", "protections.sds", "Follows the denoiser's error back through the encoder alone.", prompts=_GENERIC
    ),
    "simac": Method(
        "SimAC",
        "protections.simac",
        "ASPL at the timesteps where the gradient is largest.",
        needs_support=True,
        prompts=_PERSONAL,
    ),
    # Not in the study, and so not in the presets' lists
    "ace_attack": Method(
        "ACE", "extras.ace_attack", "Pulls the predicted noise towards a pattern's latent, while a LoRA is trained."
    ),
    "caat": Method(
        "CAAT",
        "extras.caat",
        "Raises the denoising loss while cross-attention learns the images.",
        prompts=("class_prompt",),
    ),
    "disdiff": Method(
        "DisDiff",
        "extras.disdiff",
        "ASPL that also draws attention off the identifier, with smaller steps at late timesteps.",
        needs_support=True,
        needs_identifier=True,
    ),
    "pid": Method("PID", "extras.pid", "Moves the mean and the variance of the VAE's posterior.", prompts=_GENERIC),
}
BUILT_IN = tuple(METHODS)
ALIASES = {"fsmg": "fsgm"}

# Rows that every leaderboard has, whatever was selected.
CONTROLS = {
    "clean": "Control: fine-tuned on the unprotected images.",
    "untuned": "Control: the model before any fine-tuning.",
}
