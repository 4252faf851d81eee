"""Protecting images against the surrogate model."""

from cloakbench.config.methods import base_of
from cloakbench.stages.method import ConfiguredMethod, check_budget
from cloakbench.stages.plan import Subject
from cloakbench.stages.worker import Output, Worker
from cloakbench.store.cache import Entry
from cloakbench.store.code import protect_code


class Surrogate:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def protect(self, subject: Subject, name: str, budget: int) -> Output:
        worker, cache, settings = self.worker, self.worker.cache, self.worker.plan.settings
        method, base = ConfiguredMethod(name, subject.dataset, settings), base_of(name, settings.method[name])
        originals = cache.get(subject.originals)
        support = subject.support if settings.catalog_entry(name).needs_support else None
        what = [base, method.table, method.prompts, budget]
        on = [subject.dataset, subject.name, subject.originals, support, settings.seed, worker.plan.model]
        inputs = [what, on, protect_code(base)]

        def compute() -> Entry:
            entry, images = Entry(), {str(index): image for index, image in enumerate(originals)}
            # Loading the model and making class images serve all subjects, so they are not this one's time.
            worker.priors.load_model()
            method.class_images(worker.priors)
            with cache.scratch(inputs) as scratch, worker.timing("protect", entry.seconds):
                helpers = cache.get(support) if support else None
                entry.images = cache.put(method.protect(subject.name, images, helpers, budget, worker.priors, scratch))
            return entry

        entry = cache.once("protect", inputs, compute)
        assert entry.images
        check_budget(cache.get(entry.images), originals, budget)
        return Output(entry.seconds, entry.fresh, images={"protected": entry.images})
