"""DreamBooth (Ruiz et al. 2023, arXiv:2208.12242) with prior preservation, on the UNet and the text encoder.

The victim and every surrogate are trained by this loop.
"""

import math
from collections.abc import Callable, Iterable
from itertools import islice

import torch
from torch import Tensor

from cloakbench.config.schema import Prompts, TrainSettings
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.model import Model, Posterior
from cloakbench.diffusion.pixels import batches
from cloakbench.errors import BrokenRun
from cloakbench.personalize.optimizer import make_accelerator, make_adamw, rate_share
from cloakbench.personalize.order import Batch, shuffled


def dreambooth(
    model: Model,
    instance_images: Posterior,
    class_images: Posterior,
    prompts: Prompts,
    settings: TrainSettings,
    draws: Draws,
    *,
    order: Iterable[Batch] | None = None,
    micro_batch: int = 1,
    on_step: Callable[[int, int], None] = lambda done, total: None,
) -> None:
    """Minimize D(instance images) + prior_weight · D(class images) in place, with a new optimizer."""
    if not model.is_copy:
        raise BrokenRun("the shared base model must not be trained; train model.copy()")
    unet, text_encoder = model.unet.requires_grad_(), model.text_encoder.requires_grad_()
    parameters = [*unet.parameters(), *text_encoder.parameters()]
    adamw = make_adamw(unet.parameters(), text_encoder.parameters(), settings)
    schedule = torch.optim.lr_scheduler.LambdaLR(adamw, lambda step: rate_share(step, settings))
    accelerator = make_accelerator(model.device.type, model.precision)
    optimizer = accelerator.prepare(adamw)

    examples = Posterior.join([instance_images, class_images])
    is_class = torch.tensor([0] * settings.instance_batch + [1] * settings.class_batch, device=model.device)
    weights = torch.where(is_class == 1, settings.prior_weight / settings.class_batch, 1 / settings.instance_batch)
    order = order or shuffled(len(instance_images), len(class_images), settings, draws)

    for step, batch in enumerate(islice(order, settings.steps), 1):
        losses = []
        for rows in batches(len(batch), micro_batch):
            text = model.embed([prompts.instance_prompt, prompts.class_prompt])[is_class[rows]]
            loss = (weights[rows] * model.denoising_loss(examples[batch[rows]], text, draws.of(batch[rows]))).sum()
            accelerator.backward(loss)
            losses.append(loss.detach())
        norm = accelerator.clip_grad_norm_(parameters, settings.max_grad_norm or math.inf)
        # fp16's loss scale is meant to overflow now and then: the step is skipped and the scale lowered.
        may_overflow = accelerator.scaler is not None and accelerator.scaler.get_scale() > 1
        if not (torch.stack(losses).sum() + (0 if may_overflow else norm)).isfinite():
            raise BrokenRun(f"fine-tuning's loss or gradient is not finite at step {step}")
        optimizer.step()
        optimizer.zero_grad()
        if not optimizer.step_was_skipped:
            schedule.step()
        on_step(step, settings.steps)

    # Under fp16 the optimizer is in a reference cycle, and would hold gigabytes until the next garbage collection.
    adamw.state.clear()
    adamw.param_groups.clear()
    unet.requires_grad_(False)
    text_encoder.requires_grad_(False)


@torch.no_grad()
def encode_all(model: Model, images: Tensor, micro_batch: int) -> Posterior:
    """The VAE is frozen, so it runs once and training samples from its output."""
    return Posterior.join([model.encode(images[rows].to(model.device)) for rows in batches(len(images), micro_batch)])
