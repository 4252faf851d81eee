"""Protecting images against the surrogate model."""

from cloakbench.stages.method import ConfiguredMethod, check_budget
from cloakbench.stages.plan import Subject
from cloakbench.stages.worker import Output, Worker
from cloakbench.store.perturbation import sample_perturbation


class Surrogate:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def protect(self, subject: Subject, name: str, budget: int) -> Output:
        cache, method = self.worker.cache, ConfiguredMethod(name, subject.dataset, self.worker.plan.settings)
        wants_support = subject.support if method.run_settings.catalog_entry(name).needs_support else None
        originals, support = cache.get(subject.originals), cache.get(wants_support) if wants_support else None
        budgets = [c.budget for c in self.worker.plan.cells if (c.method, c.dataset) == (name, subject.dataset)]
        images = {str(index): image for index, image in enumerate(originals)}
        entry = method.protect(subject.name, images, support, budget, self.worker.priors, budgets)
        assert entry.images
        check_budget(saved := cache.get(entry.images), originals, budget)
        sample = sample_perturbation(saved, originals)
        return Output(entry.seconds, entry.fresh, images={"protected": entry.images}, perturbation=sample)
