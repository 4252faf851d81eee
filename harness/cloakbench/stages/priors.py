"""Class images, for prior preservation. The victim's and the surrogates' come from different draws."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from cloakbench.catalog import PLAIN
from cloakbench.config.prompts import VictimPrompts
from cloakbench.config.schema import Settings, TrainSettings
from cloakbench.data.images import through_jpeg
from cloakbench.stages.progress import Progress
from cloakbench.store.cache import Cache, Entry
from cloakbench.store.code import personalize_code

if TYPE_CHECKING:
    from cloakbench.diffusion.model import Model, Posterior


class Request(NamedTuple):
    owner: Literal["victim", "surrogate"]
    dataset: str
    prompt: str
    train: TrainSettings

    @property
    def key(self) -> tuple[object, ...]:
        """All of it that decides what is generated."""
        train = self.train
        return *self[:3], train.class_images, train.class_steps, train.class_guidance, train.class_precision


def victim_class_images(settings: Settings, dataset: str, adversary: str = PLAIN) -> Request | None:
    """None for a trainer without prior preservation."""
    recipe = settings.adversary[adversary]
    prompt = VictimPrompts.of(recipe, settings.dataset[dataset]).class_prompt
    return Request("victim", settings.family(dataset), prompt, recipe.train) if recipe.train.class_batch else None


@dataclass
class Priors:
    """Makes them once for all subjects and workers, and encodes them once per worker."""

    settings: Settings
    cache: Cache
    progress: Progress
    load_model: Callable[[], "Model"]
    model_key: Any
    _encoded: "dict[object, Posterior]" = field(default_factory=dict)

    def is_stored(self, request: Request) -> bool:
        return self.cache.stored("class", personalize_code(), self._inputs(request)) is not None

    def get(self, request: Request) -> "Posterior":
        from cloakbench.diffusion.pixels import to_tensor
        from cloakbench.personalize.dreambooth import encode_all

        if (key := (request.key, request.train.class_jpeg)) not in self._encoded:
            model = self.load_model().at(request.train.class_precision)
            entry = self.cache.once(
                "class", personalize_code(), self._inputs(request), partial(self._make, model, request)
            )
            assert entry.images
            images = self.cache.get(entry.images)
            if request.train.class_jpeg:
                images = np.stack([through_jpeg(image) for image in images])
            self._encoded[key] = encode_all(model, to_tensor(images), self.settings.micro_batch)
        return self._encoded[key]

    def _inputs(self, request: Request) -> list[object]:
        return [request.key, self.settings.seed, self.settings.size, self.model_key]

    def _make(self, model: "Model", request: Request) -> Entry:
        from cloakbench.diffusion.draws import Draws
        from cloakbench.diffusion.sample import sample

        settings, (owner, dataset, prompt, train) = self.settings, request
        images = sample(
            model,
            prompt,
            Draws(settings.seed, dataset, "", f"{owner} class images").of(range(train.class_images)),
            size=settings.size,
            steps=train.class_steps,
            guidance=train.class_guidance,
            micro_batch=settings.micro_batch,
            on_step=self.progress.counter("class images"),
        )
        return Entry(images=self.cache.put(images))
