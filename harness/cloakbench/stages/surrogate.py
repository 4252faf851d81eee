"""Protecting images against the surrogate model."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from cloakbench.catalog import METHODS
from cloakbench.config.load import invalid
from cloakbench.config.schema import Settings
from cloakbench.data.images import Pixels, largest_change
from cloakbench.errors import BrokenRun
from cloakbench.stages.plan import Subject
from cloakbench.stages.worker import Output, Worker
from cloakbench.store.cache import Entry
from cloakbench.store.code import protect_code

if TYPE_CHECKING:
    from cloakbench.diffusion.model import Model


class Surrogate:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def protect(self, subject: Subject, method: str, budget: int) -> Output:
        worker, cache, settings = self.worker, self.worker.cache, self.worker.plan.settings
        originals = cache.get(subject.originals)

        def compute() -> Entry:
            entry, model = Entry(), worker.model
            images = {str(index): image for index, image in enumerate(originals)}
            with worker.timing("protect", entry.seconds):
                on_step = worker.progress.counter("protect")
                protected = run_method(model, settings, method, budget, subject.dataset, subject.name, images, on_step)
            entry.images = cache.put(protected)
            return entry

        what = [method, settings.method[method], budget, settings.dataset[subject.dataset].attack_prompt]
        on = [subject.dataset, subject.name, subject.originals, settings.seed, worker.plan.model]
        entry = cache.once("protect", [what, on, protect_code(method)], compute)
        assert entry.images
        check_budget(cache.get(entry.images), originals, budget)
        return Output(entry.seconds, entry.fresh, images={"protected": entry.images})


def run_method(
    model: "Model",
    settings: Settings,
    method: str,
    budget: int,
    dataset: str,
    subject: str,
    images: dict[str, Pixels],
    on_step: Callable[[int, int], None],
) -> Pixels:
    """Protect one subject's images, whose names choose their draws, and round the result to 8 bits."""
    from cloakbench.diffusion.draws import Draws
    from cloakbench.diffusion.pixels import to_tensor
    from cloakbench.protections.task import Task, quantize

    originals = np.stack(list(images.values()))
    if budget == 0:
        return originals
    task = Task(
        clean=to_tensor(originals, model.device),
        budget=budget,
        model=model,
        prompt=settings.dataset[dataset].attack_prompt,
        draws=Draws(settings.seed, dataset, subject, "attack").of(images),
        micro_batch=settings.micro_batch,
        on_step=on_step,
    )
    return quantize(task, METHODS[method].load().protect(task, method_settings(method, settings)))


def method_settings(method: str, settings: Settings) -> Any:
    try:
        return METHODS[method].load().Settings.model_validate(settings.method[method])
    except ValidationError as error:
        raise invalid(error, f"method.{method}.") from None


def check_budget(saved: Pixels, originals: Pixels, budget: int) -> None:
    """In integers, on what was read back from the files."""
    if (change := largest_change(saved, originals)) > budget:
        raise BrokenRun(f"a value changed by {change} levels, over the budget of {budget}")
