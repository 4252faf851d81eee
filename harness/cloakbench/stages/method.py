"""A method with its settings, ready to be run on any subject of a dataset."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from cloakbench.catalog import METHODS
from cloakbench.config.load import invalid
from cloakbench.config.methods import VARIANT_OF, base_of
from cloakbench.config.schema import Prompts, Settings
from cloakbench.data.images import Pixels, largest_change
from cloakbench.errors import BrokenRun
from cloakbench.stages.priors import Priors, Request
from cloakbench.store.cache import Entry, digest_of
from cloakbench.store.code import protect_code
from cloakbench.store.files import key_of

if TYPE_CHECKING:
    from cloakbench.diffusion.model import Model
    from cloakbench.protections.task import Shared, Task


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
        other_budgets: Collection[int] = (),
    ) -> Entry:
        """One subject's images in 8 bits, from the cache if it has them. An interrupted attempt is resumed.

        A method whose surrogate serves every budget protects at `other_budgets` too, while it has that surrogate.
        """
        cache, base = priors.cache, base_of(self.name, self.run_settings.method[self.name])
        method, code = METHODS[base], protect_code(base)
        support = support if method.needs_support else None
        originals = np.stack(list(images.values()))
        what = [base, self.table, self.prompts, self.run_settings.seed, priors.model_key]
        on = [self.family, subject, list(images), digest_of(originals), None if support is None else digest_of(support)]

        def compute(budget: int, shared: "Shared") -> Entry:
            from cloakbench.diffusion.pixels import to_tensor
            from cloakbench.protections.task import run

            # Loading the model and making class images serve all subjects, so they are not this one's time.
            model, class_images = priors.load_model(), priors.get(self.class_images) if self.class_images else None
            with cache.scratch(code, [what, on, budget]) as scratch:
                resumed, start = scratch.exists(), time.perf_counter() - shared.seconds
                task = replace(
                    self.task(subject, images, budget, model, scratch),
                    support=None if support is None else to_tensor(support, model.device),
                    class_images=class_images,
                    for_all_budgets=shared,
                    counter=priors.progress.counter,
                )
                digest = cache.put(run(method.load().protect, task, self.settings))
            # The last part's time would pass for that of the whole.
            return Entry(images=digest, seconds={} if resumed else {"protect": time.perf_counter() - start})

        def with_others() -> Entry:
            from cloakbench.protections.task import Shared

            if budget == 0:
                return Entry(images=cache.put(originals))
            entry = compute(budget, shared := Shared())
            for other in sorted(set(other_budgets) - {0, budget}) if method.shares_training else ():
                with suppress(BrokenRun):  # its own cell will fail, and say why
                    cache.once("protect", code, [what, on, other], partial(compute, other, shared), together)
            return entry

        together = key_of(code, what, on) if method.shares_training else None
        return cache.once("protect", code, [what, on, budget], with_others, together)


def check_budget(saved: Pixels, originals: Pixels, budget: int) -> None:
    """In integers, on what was read back from the files."""
    if (change := largest_change(saved, originals)) > budget:
        raise BrokenRun(f"a value changed by {change} levels, over the budget of {budget}")
