"""A method with its settings, ready to be run on any subject of a dataset."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from cloakbench.config.load import invalid
from cloakbench.config.methods import VARIANT_OF
from cloakbench.config.schema import Prompts, Settings
from cloakbench.data.images import Pixels, largest_change
from cloakbench.errors import BrokenRun
from cloakbench.stages.priors import Priors, Request

if TYPE_CHECKING:
    from cloakbench.diffusion.model import Model
    from cloakbench.protections.task import Task


@dataclass(frozen=True)
class ConfiguredMethod:
    name: str
    dataset: str
    run_settings: Settings

    @property
    def table(self) -> dict[str, Any]:
        """Its settings, not yet validated."""
        return {key: value for key, value in self.run_settings.method[self.name].items() if key != VARIANT_OF}

    @cached_property
    def settings(self) -> Any:
        try:
            return self.run_settings.catalog_entry(self.name).load().Settings.model_validate(self.table)
        except ValidationError as error:
            raise invalid(error, f"method.{self.name}.") from None

    def validate(self) -> None:
        _ = self.settings

    @property
    def family(self) -> str:
        return self.run_settings.family(self.dataset)

    @property
    def trains(self) -> bool:
        return "train" in self.table

    @property
    def prompts(self) -> dict[str, str]:
        """Those that it can use."""
        prompts = self.run_settings.dataset[self.dataset]
        if not self.trains:
            return {"attack_prompt": prompts.attack_prompt}
        own = self.table["prompts"].get(self.family, {}) | self.table["prompts"].get(self.dataset, {})
        return {"instance_prompt": prompts.instance_prompt, "class_prompt": prompts.class_prompt} | own

    @property
    def class_images(self) -> Request | None:
        if not self.trains:
            return None
        return Request("surrogate", self.family, self.prompts["class_prompt"], self.settings.train)

    def task(self, subject: str, images: dict[str, Pixels], budget: int, model: "Model", scratch: Path) -> "Task":
        """Without support or class images. The images' names choose their draws."""
        from cloakbench.diffusion.draws import Draws
        from cloakbench.diffusion.pixels import to_tensor
        from cloakbench.protections.scratch import Scratch
        from cloakbench.protections.task import Task

        settings = self.run_settings
        dataset_prompts = settings.dataset[self.dataset].model_dump(include=set(Prompts.model_fields))
        return Task(
            clean=to_tensor(np.stack(list(images.values())), model.device),
            budget=budget,
            model=model,
            prompts=Prompts(**dataset_prompts | self.prompts),
            draws=Draws(settings.seed, self.family, subject, "attack").of(images),
            scratch=Scratch(scratch),
            micro_batch=settings.micro_batch,
        )

    def protect(
        self,
        subject: str,
        images: dict[str, Pixels],
        support: Pixels | None,
        budget: int,
        priors: Priors,
        scratch: Path,
    ) -> Pixels:
        """One subject's images in 8 bits."""
        from cloakbench.diffusion.pixels import to_tensor
        from cloakbench.protections.task import run

        if budget == 0:
            return np.stack(list(images.values()))
        model = priors.load_model()
        task = replace(
            self.task(subject, images, budget, model, scratch),
            support=None if support is None else to_tensor(support, model.device),
            class_images=priors.get(self.class_images) if self.class_images else None,
            counter=priors.progress.counter,
        )
        return run(self.run_settings.catalog_entry(self.name).load().protect, task, self.settings)


def check_budget(saved: Pixels, originals: Pixels, budget: int) -> None:
    """In integers, on what was read back from the files."""
    if (change := largest_change(saved, originals)) > budget:
        raise BrokenRun(f"a value changed by {change} levels, over the budget of {budget}")
