"""A method with its settings, ready to be run on any subject of a dataset."""

import time
from collections.abc import Collection
from contextlib import nullcontext, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from cloakbench.catalog import METHODS, Method
from cloakbench.config.checks import invalid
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

    @property
    def base(self) -> str:
        return base_of(self.name, self.run_settings.method[self.name])

    @property
    def entry(self) -> Method:
        return METHODS[self.base]

    @property
    def identifier(self) -> str:
        return self.run_settings.dataset[self.dataset].identifier

    @property
    def key(self) -> list[object]:
        """All of its settings and of a user's code that its result depends on."""
        identifier = self.identifier if self.entry.needs_identifier or self.entry.own else None
        return [self.base, self.entry.own and self.entry.own.key, self.table, self.prompts, identifier]

    @cached_property
    def settings(self) -> Any:
        try:
            return self.entry.load().Settings.model_validate(self.table)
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
        own = self.table["prompts"] if self.trains else {}
        usual = {name: getattr(prompts, name) for name in self.entry.prompts}
        return usual | own.get(self.family, {}) | own.get(self.dataset, {})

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
            identifier=self.identifier,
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
        cache, method, code = priors.cache, self.entry, protect_code(self.base)
        support = support if method.needs_support else None
        originals = np.stack(list(images.values()))
        what = [self.key, self.run_settings.seed, priors.model_key]
        on = [self.family, subject, list(images), digest_of(originals), None if support is None else digest_of(support)]

        def compute(budget: int, shared: "Shared") -> Entry:
            from cloakbench.diffusion.pixels import to_tensor

            # Loading the model and making class images serve all subjects, so they are not this one's time.
            model, class_images = priors.load_model(), priors.get(self.class_images) if self.class_images else None
            with cache.scratch(code, [what, on, budget]) as scratch:
                resumed, start = scratch.exists(), time.perf_counter() - shared.seconds
                task = replace(
                    self.task(subject, images, budget, model, scratch),
                    support=None if support is None else to_tensor(support, model.device),
                    class_images=deepcopy(class_images),
                    for_all_budgets=shared,
                    counter=priors.progress.counter,
                )
                digest = cache.put(self._run(task, originals))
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

    def _run(self, task: "Task", originals: Pixels) -> Pixels:
        from cloakbench.protections.guard import unaltered
        from cloakbench.protections.task import run

        with unaltered(task.model, f"method {self.name}") if self.entry.own else nullcontext():
            try:
                protected = run(self.entry.load().protect, task, self.settings)
                check_budget(protected, originals, int(task.budget))
            except BrokenRun as error:
                raise BrokenRun(f"method {self.name}: {error}") from error
        return protected


def check_budget(saved: Pixels, originals: Pixels, budget: int) -> None:
    """In integers, on what was read back from the files."""
    if (change := largest_change(saved, originals)) > budget:
        raise BrokenRun(f"a value changed by {change} levels, over the budget of {budget}")
