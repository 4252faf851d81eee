"""Protecting images against the surrogate model."""

from cloakbench.stages.method import ConfiguredMethod, check_budget
from cloakbench.stages.plan import Subject
from cloakbench.stages.worker import Output, Worker
from cloakbench.store.cache import Entry
from cloakbench.store.perturbation import sample_perturbation


class Surrogate:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def protect(self, subject: Subject, name: str, budget: int) -> Output:
        if name in subject.outside:
            return _checked(self.worker, Entry(images=subject.outside[name]), subject, budget)
        return protect_subject(
            self.worker, ConfiguredMethod(name, subject.dataset, self.worker.plan.settings), subject, budget
        )


def protect_subject(worker: Worker, method: ConfiguredMethod, subject: Subject, budget: int) -> Output:
    support = worker.cache.get(subject.support) if subject.support and method.entry.needs_support else None
    images = {str(index): image for index, image in enumerate(worker.cache.get(subject.originals))}
    budgets = [
        cell.budget for cell in worker.plan.cells if (cell.method, cell.dataset) == (method.name, subject.dataset)
    ]
    return _checked(
        worker, method.protect(subject.name, images, support, budget, worker.priors, budgets), subject, budget
    )


def _checked(worker: Worker, entry: Entry, subject: Subject, budget: int) -> Output:
    assert entry.images
    saved, originals = worker.cache.get(entry.images), worker.cache.get(subject.originals)
    check_budget(saved, originals, budget)
    sample = sample_perturbation(saved, originals)
    return Output(entry.seconds, entry.fresh, images={"protected": entry.images}, perturbation=sample)
