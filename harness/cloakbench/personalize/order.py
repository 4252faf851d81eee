"""Which images each training step sees."""

import math
from collections.abc import Iterator
from itertools import count, islice

import torch

from cloakbench.config.schema import TrainSettings
from cloakbench.diffusion.draws import Draws

# Instance images and then class images. The class images are numbered on from the last instance image.
Batch = list[int]


def in_turn(instances: int, classes: int, settings: TrainSettings, start: int = 0) -> Iterator[Batch]:
    """Batches that go round both sets of images without end, from batch number `start`."""

    def nth(k: int, size: int, images: int) -> list[int]:
        return [i % images for i in range(k * size, (k + 1) * size)]

    for k in count(start):
        prior = nth(k, settings.class_batch, classes)
        yield nth(k, settings.instance_batch, instances) + [instances + i for i in prior]


def shuffled(instances: int, classes: int, settings: TrainSettings, draws: Draws) -> Iterator[Batch]:
    """Fixed batches that cover both sets, reshuffled for each epoch, without end."""
    per_epoch = math.ceil(max(instances / settings.instance_batch, classes / max(1, settings.class_batch)))
    epoch = list(islice(in_turn(instances, classes, settings), per_epoch))
    while True:
        yield from (epoch[k] for k in torch.randperm(per_epoch, generator=draws.common("order")).tolist())
