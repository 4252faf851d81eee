"""DreamBooth (Ruiz et al. 2023, arXiv:2208.12242) with prior preservation.

Every victim and every surrogate is trained by this loop. The other trainers differ in which weights learn.
"""

from collections.abc import Callable, Iterable
from itertools import islice

import torch
from torch import Tensor

from cloakbench.config.prompts import VictimPrompts
from cloakbench.config.schema import Prompts, TrainSettings
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.finite import FiniteCheck
from cloakbench.diffusion.model import Model, Posterior
from cloakbench.diffusion.pixels import batches
from cloakbench.errors import BrokenRun
from cloakbench.personalize.optimizer import Learned, Optimizer
from cloakbench.personalize.order import Batch, shuffled


def everything(model: Model) -> Learned:
    return Learned(list(model.unet.parameters()), list(model.text_encoder.parameters()))


def dreambooth(
    model: Model,
    instance_images: Posterior,
    class_images: Posterior | None,
    prompts: Prompts | VictimPrompts,
    settings: TrainSettings,
    draws: Draws,
    *,
    learned: Learned | None = None,
    order: Iterable[Batch] | None = None,
    micro_batch: int = 1,
    on_step: Callable[[int, int], None] = lambda done, total: None,
) -> None:
    """Minimize D(instance images) + prior_weight · D(class images) in place, with a new optimizer."""
    if not model.is_copy:
        raise BrokenRun("the shared base model must not be trained; train model.copy()")
    learned = learned or everything(model)
    class_images = class_images or instance_images[:0]
    examples = Posterior.join([instance_images, class_images])
    kinds = torch.tensor([0] * settings.instance_batch + [1] * settings.class_batch, device=model.device)
    weights = torch.where(kinds == 1, settings.prior_weight / max(1, settings.class_batch), 1 / settings.instance_batch)
    order = order or shuffled(len(instance_images), len(class_images), settings, draws)
    tokens = model.tokenize([prompts.instance_prompt, prompts.class_prompt])
    fixed_text = None if learned.text else model.embed_tokens(tokens)

    def loss(batch: Batch, rows: slice) -> Tensor:
        text = model.embed_tokens(tokens) if fixed_text is None else fixed_text
        errors = model.denoising_loss(examples[batch[rows]], text[kinds[rows]], draws.of(batch[rows]))
        return (weights[rows] * errors).sum()

    with (
        model.training(),
        Optimizer(model, learned, settings) as optimizer,
        FiniteCheck("fine-tuning's loss or gradient is not finite") as check,
    ):
        for step, batch in enumerate(islice(order, settings.steps), 1):
            for rows in batches(len(batch), micro_batch):
                optimizer.backward(part := loss(batch, rows))
                check.add(part)
            check.add(optimizer.step())
            on_step(step, settings.steps)


@torch.no_grad()
def encode_all(model: Model, images: Tensor, micro_batch: int) -> Posterior:
    """The VAE is frozen, so it runs once and training samples from its output."""
    return Posterior.join([model.encode(images[rows].to(model.device)) for rows in batches(len(images), micro_batch)])
