"""DreamBooth (Ruiz et al. 2023, arXiv:2208.12242) with prior preservation, on the UNet and the text encoder."""

import math
from collections.abc import Callable, Iterator
from itertools import islice

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from torch import Tensor

from cloakbench.config.schema import DatasetSettings, TrainSettings
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.model import Model, Posterior
from cloakbench.diffusion.pixels import batches
from cloakbench.errors import BrokenRun


def dreambooth(
    base: Model,
    instance_images: Posterior,
    class_images: Posterior,
    prompts: DatasetSettings,
    settings: TrainSettings,
    draws: Draws,
    *,
    precision: str = "fp32",
    micro_batch: int = 1,
    on_step: Callable[[int, int], None] = lambda done, total: None,
) -> Model:
    """A copy of `base` that has minimized D(instance images) + prior_weight · D(class images)."""
    model = base.copy()
    unet, text_encoder = model.unet.requires_grad_(), model.text_encoder.requires_grad_()
    parameters = [*unet.parameters(), *text_encoder.parameters()]
    groups = [{"params": unet.parameters()}, {"params": text_encoder.parameters(), "lr": settings.text_lr}]
    adamw = torch.optim.AdamW(groups, lr=settings.lr, weight_decay=settings.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(adamw, lambda step: rate_share(step, settings))
    accelerator = make_accelerator(model.device.type, precision)
    optimizer = accelerator.prepare(adamw)

    # A batch is its instance images and then its class images, as rows of `examples`.
    examples = Posterior.join([instance_images, class_images])
    is_class = torch.tensor([0] * settings.instance_batch + [1] * settings.class_batch, device=model.device)
    weights = torch.where(is_class == 1, settings.prior_weight / settings.class_batch, 1 / settings.instance_batch)
    order = batch_order(len(instance_images.mean), len(class_images.mean), settings, draws)

    for step, batch in enumerate(islice(order, settings.steps), 1):
        losses = []
        for rows in batches(len(batch), micro_batch):
            with accelerator.autocast():
                text = model.embed([prompts.instance_prompt, prompts.class_prompt])[is_class[rows]]
                loss = (weights[rows] * model.denoising_loss(examples[batch[rows]], text, draws.of(batch[rows]))).sum()
            accelerator.backward(loss)
            losses.append(loss.detach())
        norm = accelerator.clip_grad_norm_(parameters, settings.max_grad_norm)
        if not (sum(losses) + norm).isfinite():
            raise BrokenRun(f"fine-tuning's loss or gradient is not finite at step {step}")
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        on_step(step, settings.steps)

    unet.requires_grad_(False)
    text_encoder.requires_grad_(False)
    return model


@torch.no_grad()
def encode_all(model: Model, images: Tensor, micro_batch: int) -> Posterior:
    """The VAE is frozen, so it runs once and training samples from its output."""
    return Posterior.join([model.encode(images[rows].to(model.device)) for rows in batches(len(images), micro_batch)])


def batch_order(instances: int, classes: int, settings: TrainSettings, draws: Draws) -> Iterator[list[int]]:
    """Fixed batches that go round both sets of images, reshuffled for each epoch, without end."""

    def nth(k: int, size: int, count: int) -> list[int]:
        return [i % count for i in range(k * size, (k + 1) * size)]

    per_epoch = math.ceil(max(instances / settings.instance_batch, classes / settings.class_batch))
    (generator,) = draws.of(["all"]).generators("order")
    while True:
        for k in torch.randperm(per_epoch, generator=generator).tolist():
            prior = nth(k, settings.class_batch, classes)
            yield nth(k, settings.instance_batch, instances) + [instances + i for i in prior]


def rate_share(step: int, settings: TrainSettings) -> float:
    """1, then falling linearly towards 0 over the last `decay_share` of the steps."""
    return min(1.0, (settings.steps - step) / max(1.0, settings.decay_share * settings.steps))


def make_accelerator(device_type: str, precision: str) -> Accelerator:
    # accelerate keeps one precision and device per process unless it is reset.
    AcceleratorState._reset_state(reset_partial_state=True)
    return Accelerator(
        cpu=device_type == "cpu",
        mixed_precision="bf16" if precision == "bf16" else "no",
        device_placement=False,
    )
