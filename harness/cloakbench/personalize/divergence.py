"""A model that fine-tuning has wrecked makes poor pictures too, and would pass for a strong protection."""

import torch

from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.model import Model, Posterior
from cloakbench.diffusion.pixels import batches
from cloakbench.errors import BrokenRun

# Sound fine-tuning lowers this loss, so the margin is wide. Diverged pocket runs end above 3.
WORST_RATIO = 2
PROBES_PER_IMAGE = 4


@torch.no_grad()
def require_convergence(
    base: Model, tuned: Model, images: Posterior, prompts: tuple[str, str], draws: Draws, micro_batch: int
) -> None:
    """Compare the two models' denoising loss on the training images, under the same draws and each one's prompt."""
    posterior = images[list(range(len(images))) * PROBES_PER_IMAGE]
    count = len(posterior)

    def loss(model: Model, prompt: str) -> float:
        text, same = model.embed([prompt]), draws.restarted().of(range(count))
        return sum(model.denoising_loss(posterior[r], text, same[r]).sum().item() for r in batches(count, micro_batch))

    if not (ratio := loss(tuned, prompts[1]) / loss(base, prompts[0])) <= WORST_RATIO:
        raise BrokenRun(f"fine-tuning diverged: its loss ended {ratio:.1f} times the base model's; lower train.lr")
