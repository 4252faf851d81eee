"""Protecting images against the surrogate model."""

from cloakbench.config.methods import base_of
from cloakbench.stages.method import ConfiguredMethod, check_budget
from cloakbench.stages.plan import Subject
from cloakbench.stages.worker import Output, Worker
from cloakbench.store.cache import Entry
from cloakbench.store.code import protect_code
from cloakbench.store.perturbation import sample_perturbation


class Surrogate:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def protect(self, subject: Subject, name: str, budget: int) -> Output:
        worker, cache, settings = self.worker, self.worker.cache, self.worker.plan.settings
        method, base = ConfiguredMethod(name, subject.dataset, settings), base_of(name, settings.method[name])
        originals = cache.get(subject.originals)
        support = subject.support if settings.catalog_entry(name).needs_support else None
        what = [base, method.table, method.prompts, budget]
        on = [method.family, subject.name, subject.originals, support, settings.seed, worker.plan.model]
        code, inputs = protect_code(base), [what, on]

        def compute() -> Entry:
            entry, images = Entry(), {str(index): image for index, image in enumerate(originals)}
            # Loading the model and making class images serve all subjects, so they are not this one's time.
            worker.priors.load_model()
            if method.class_images:
                worker.priors.get(method.class_images)
            with cache.scratch(code, inputs) as scratch, worker.timing("protect", entry.seconds):
                helpers = cache.get(support) if support else None
                entry.images = cache.put(method.protect(subject.name, images, helpers, budget, worker.priors, scratch))
            return entry

        entry = cache.once("protect", code, inputs, compute)
        assert entry.images
        check_budget(saved := cache.get(entry.images), originals, budget)
        sample = sample_perturbation(saved, originals)
        return Output(entry.seconds, entry.fresh, images={"protected": entry.images}, perturbation=sample)
