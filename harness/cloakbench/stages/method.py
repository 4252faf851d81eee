"""A method with its settings, ready to be run on any subject of a dataset."""

from dataclasses import dataclass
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
from cloakbench.stages.priors import Priors

if TYPE_CHECKING:
    from cloakbench.diffusion.model import Posterior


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
    def trains(self) -> bool:
        return "train" in self.table

    @property
    def prompts(self) -> dict[str, str]:
        """Those that it can use."""
        prompts = self.run_settings.dataset[self.dataset]
        if not self.trains:
            return {"attack_prompt": prompts.attack_prompt}
        own = self.table["prompts"].get(self.dataset, {})
        return {"instance_prompt": prompts.instance_prompt, "class_prompt": prompts.class_prompt} | own

    def class_images(self, priors: Priors) -> "Posterior | None":
        if not self.trains:
            return None
        return priors.get("surrogate", self.dataset, self.prompts["class_prompt"], self.settings.train)

    def protect(
        self,
        subject: str,
        images: dict[str, Pixels],
        support: Pixels | None,
        budget: int,
        priors: Priors,
        scratch: Path,
    ) -> Pixels:
        """One subject's images in 8 bits. Their names choose their draws."""
        from cloakbench.diffusion.draws import Draws
        from cloakbench.diffusion.pixels import to_tensor
        from cloakbench.protections.scratch import Scratch
        from cloakbench.protections.task import Task, run

        originals, model, settings = np.stack(list(images.values())), priors.load_model(), self.run_settings
        if budget == 0:
            return originals
        dataset_prompts = settings.dataset[self.dataset].model_dump(include=set(Prompts.model_fields))
        task = Task(
            clean=to_tensor(originals, model.device),
            budget=budget,
            model=model,
            prompts=Prompts(**dataset_prompts | self.prompts),
            draws=Draws(settings.seed, self.dataset, subject, "attack").of(images),
            scratch=Scratch(scratch),
            support=None if support is None else to_tensor(support, model.device),
            class_images=self.class_images(priors),
            micro_batch=settings.micro_batch,
            counter=priors.progress.counter,
        )
        return run(settings.catalog_entry(self.name).load().protect, task, self.settings)


def check_budget(saved: Pixels, originals: Pixels, budget: int) -> None:
    """In integers, on what was read back from the files."""
    if (change := largest_change(saved, originals)) > budget:
        raise BrokenRun(f"a value changed by {change} levels, over the budget of {budget}")
