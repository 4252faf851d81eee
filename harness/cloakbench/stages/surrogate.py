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
        originals, support = cache.get(subject.originals), cache.get(subject.support) if subject.support else None
        images = {str(index): image for index, image in enumerate(originals)}
        entry = method.protect(subject.name, images, support, budget, self.worker.priors)
        assert entry.images
        check_budget(saved := cache.get(entry.images), originals, budget)
        sample = sample_perturbation(saved, originals)
        return Output(entry.seconds, entry.fresh, images={"protected": entry.images}, perturbation=sample)
