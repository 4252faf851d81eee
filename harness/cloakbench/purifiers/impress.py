"""IMPRESS (Cao et al. 2023, arXiv:2310.19248): find a nearby picture that the VAE reconstructs well.

Minimizes mean (R(x) − x)² + α·max(LPIPS(x, given) − p, 0) with Adam, where R is the round trip through the posterior's
mean. The `full` preset has its authors' settings against PhotoGuard. Departure: the picture is kept in fp32, not fp16.
"""

import numpy as np
import torch

from cloakbench.config.schema import NonNegative, Positive, Steps
from cloakbench.data.images import Pixels
from cloakbench.diffusion.model import mean_square
from cloakbench.diffusion.pixels import to_pixels, to_tensor
from cloakbench.metrics.perceptual import lpips_network
from cloakbench.purifiers.job import Job


def impress(
    images: Pixels, job: Job, *, steps: Steps, lr: Positive, alpha: NonNegative, p: NonNegative, sigma: NonNegative
) -> Pixels:
    model, purified = job.model, []
    distance = lpips_network("vgg", job.weights[0], model.device.type)
    # One at a time: the decoder's activations are the largest of any stage.
    for row, given in enumerate(to_tensor(images, model.device).split(1)):
        x = (given + sigma * job.draws[row : row + 1].normal("start", given)).clamp(-1, 1).requires_grad_()
        adam = torch.optim.Adam([x], lr=lr, eps=1e-5)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, steps, eta_min=1e-5)
        for step in range(steps):
            inconsistency = mean_square(model.decode(model.encode(x).mean) - x)
            (inconsistency + alpha * (distance(x, given).flatten() - p).relu()).sum().backward()
            adam.step()
            adam.zero_grad()
            schedule.step()
            x.data.clamp_(-1, 1)
            job.on_step(row * steps + step + 1, len(images) * steps)
        purified.append(to_pixels(x))
    return np.concatenate(purified)
