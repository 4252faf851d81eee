"""A model that fine-tuning has wrecked makes poor pictures too, and would pass for a strong protection."""

import torch
from torch import Tensor

from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.model import Model
from cloakbench.diffusion.pixels import batches
from cloakbench.errors import BrokenRun
from cloakbench.personalize.dreambooth import encode_all

# Fine-tuning lowers this loss. Only the first few steps of a run raise it, and by much less.
WORST_RATIO = 2
PROBES_PER_IMAGE = 4


@torch.no_grad()
def require_convergence(base: Model, tuned: Model, images: Tensor, prompt: str, draws: Draws, micro_batch: int) -> None:
    """Compare the two models' denoising loss on the training images, under the same draws."""
    posterior = encode_all(base, images, micro_batch)[list(range(len(images))) * PROBES_PER_IMAGE]
    count = len(posterior.mean)

    def loss(model: Model) -> float:
        text, same = model.embed([prompt]), draws.restarted().of(range(count))
        return sum(model.denoising_loss(posterior[r], text, same[r]).sum().item() for r in batches(count, micro_batch))

    if not (ratio := loss(tuned) / loss(base)) <= WORST_RATIO:
        raise BrokenRun(f"fine-tuning diverged: its loss ended {ratio:.1f} times the base model's; lower train.lr")
