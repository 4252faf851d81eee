"""Class images, for prior preservation. The victim's and the surrogates' come from different draws."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cloakbench.config.schema import Settings, TrainSettings
from cloakbench.data.images import through_jpeg
from cloakbench.stages.progress import Progress
from cloakbench.store.cache import Cache, Entry
from cloakbench.store.code import personalize_code
from cloakbench.store.files import key_of

if TYPE_CHECKING:
    from cloakbench.diffusion.model import Model, Posterior


@dataclass
class Priors:
    """Makes them once for all subjects and workers, and encodes them once per worker."""

    settings: Settings
    cache: Cache
    progress: Progress
    load_model: Callable[[], "Model"]
    model_key: Any
    _encoded: "dict[str, Posterior]" = field(default_factory=dict)

    def get(
        self, owner: Literal["victim", "surrogate"], dataset: str, prompt: str, train: TrainSettings
    ) -> "Posterior":
        from cloakbench.diffusion.draws import Draws
        from cloakbench.diffusion.pixels import to_tensor
        from cloakbench.diffusion.sample import sample
        from cloakbench.personalize.dreambooth import encode_all

        settings, model = self.settings, self.load_model().at(train.class_precision)

        def compute() -> Entry:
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

        recipe = [train.class_images, train.class_steps, train.class_guidance, train.class_precision]
        inputs = [owner, dataset, prompt, recipe, settings.seed, settings.size, self.model_key, personalize_code()]
        if (key := key_of(inputs, train.class_jpeg)) not in self._encoded:
            entry = self.cache.once("class", inputs, compute)
            assert entry.images
            images = self.cache.get(entry.images)
            if train.class_jpeg:
                images = np.stack([through_jpeg(image) for image in images])
            self._encoded[key] = encode_all(model, to_tensor(images), settings.micro_batch)
        return self._encoded[key]
