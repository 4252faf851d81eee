"""The copy of the model that a method fine-tunes, to foresee what the adversary will train."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Literal

import torch
from torch import Tensor

from cloakbench.config.schema import Precision, Prompt, TrainSettings
from cloakbench.diffusion.model import Posterior
from cloakbench.errors import BrokenRun
from cloakbench.personalize.dreambooth import dreambooth, encode_all
from cloakbench.personalize.optimizer import Learned
from cloakbench.personalize.order import Batch, in_turn
from cloakbench.protections.ascent import Ascent
from cloakbench.protections.task import Task

State = dict[str, Tensor]


class Training(TrainSettings):
    precision: Precision


class WithSurrogate(Ascent):
    train: Training
    prompts: dict[str, dict[Literal["instance_prompt", "class_prompt"], Prompt]]  # by dataset, in place of its own


class Surrogate:
    """It starts as the task's model."""

    def __init__(self, task: Task, settings: Training) -> None:
        if task.class_images is None:
            raise BrokenRun("the method trains a surrogate, but was given no class images")
        self._task, self._settings, self._class_images = task, settings, task.class_images
        self._draws = task.draws.within("surrogate training")
        self.model = task.model.at(settings.precision).copy()
        self._networks = torch.nn.ModuleDict({"unet": self.model.unet, "text": self.model.text_encoder})

    def as_task(self) -> Task:
        """The task of attacking the surrogate as it is now."""
        return replace(self._task, model=self.model.at(self._task.model.precision))

    def encode(self, images: Tensor) -> Posterior:
        return encode_all(self.model, images, self._task.micro_batch)

    def encode_support(self) -> Posterior:
        if self._task.support is None:
            raise BrokenRun("the method trains on support images, but was given none; enrol it with needs_support=True")
        return self.encode(self._task.support)

    def train(
        self,
        images: Posterior | Tensor,
        *,
        turn: int | None = None,
        learned: Learned | None = None,
        on_step: Callable[[int], None] = lambda done: None,
    ) -> None:
        """DreamBooth steps with a new optimizer: on shuffled batches, or on the images in order from the `turn`th."""
        task, settings, count = self._task, self._settings, self._task.counter("surrogate training")
        order: list[Batch] | None = None
        if turn is not None:
            order = list(islice(in_turn(len(images), len(self._class_images), settings, start=turn), settings.steps))
        if isinstance(images, Tensor):
            images = self._encode_seen(images, order)

        def after_step(done: int, total: int) -> None:
            on_step(done)
            count(done, total)

        dreambooth(
            self.model,
            images,
            self._class_images,
            task.prompts,
            settings,
            self._draws,
            learned=learned,
            order=order,
            micro_batch=task.micro_batch,
            on_step=after_step,
        )

    def _encode_seen(self, images: Tensor, order: list[Batch] | None) -> Posterior:
        """A few steps see only some of the images. The rows of the others are never read."""
        seen = sorted({row for batch in order or () for row in batch if row < len(images)}) or list(range(len(images)))
        encoded = self.encode(torch.stack([images[row] for row in seen]))
        return encoded[[seen.index(row) if row in seen else 0 for row in range(len(images))]]

    def state(self) -> State:
        """A copy of the weights: beside them, unless memory is short."""
        device = "cpu" if self.model.hardware.low_memory else self.model.device
        return {name: weight.to(device, copy=True) for name, weight in self._networks.state_dict().items()}

    def restore(self, state: State) -> None:
        self._networks.load_state_dict(state)

    def blend(self, state: State, share: float) -> None:
        """Move the weights that share of the way to `state`."""
        for name, weight in self._networks.state_dict().items():
            weight.lerp_(state[name].to(weight.device), share)
