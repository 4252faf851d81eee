"""The adversary: purify a subject's images, fine-tune the victim on them, and sample from it.

Nothing here depends on the method, so every method meets the same draws and comparisons are paired.
"""

from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cloakbench.catalog import PLAIN, PURIFIERS
from cloakbench.config.prompts import VictimPrompts
from cloakbench.config.schema import Tuning
from cloakbench.data.images import Pixels
from cloakbench.stages.plan import Subject
from cloakbench.stages.priors import victim_class_images
from cloakbench.stages.worker import Output, Worker
from cloakbench.store.cache import Entry
from cloakbench.store.code import personalize_code, purify_code

if TYPE_CHECKING:
    from cloakbench.diffusion.draws import Draws
    from cloakbench.diffusion.model import Model
    from cloakbench.personalize.trainers import Trainee


class Trainer:
    def __init__(self, worker: Worker, name: str = PLAIN) -> None:
        self.worker, self.cache, self.settings = worker, worker.cache, worker.plan.settings
        self.name, self.adversary, self.victim = name, self.settings.adversary[name], worker.victim(name)
        self._model_inputs = [self.victim.model_key, self.settings.size, self.settings.precision]

    def purify(self, subject: Subject, protected: Output) -> Output:
        """The images that it trains on: the protected ones, less any that it has found clean, and purified."""
        adversary, digest = self.adversary, protected.images["protected"]
        if leaked := adversary.clean_images:
            clean, given = self.cache.get(subject.originals), self.cache.get(digest)
            digest = self.cache.put(np.concatenate([clean[:leaked], given[leaked:]]))
        if adversary.purifier is None:
            return Output({}, fresh=False, images={"training": digest})
        name, purifier = adversary.purifier, PURIFIERS[adversary.purifier]

        def compute() -> Entry:
            entry, _ = Entry(), self.base()
            with self.worker.timing("purify", entry.seconds):
                entry.images = self.cache.put(self.purified(subject, self.cache.get(digest), adversary.purify))
            return entry

        model = self._model_inputs if purifier.uses_model else None
        inputs = [name, purifier.own and purifier.own.key, adversary.purify, digest, model, self._whose(subject)]
        entry = self.cache.once("purify", purify_code(), inputs, compute)
        assert entry.images
        return Output(entry.seconds, entry.fresh, images={"training": entry.images})

    def personalize(self, subject: Subject, purified: Output) -> Output:
        return self._generate(subject, purified.images["training"])

    def clean(self, subject: Subject) -> Output:
        """Purified too, so that a purifier's own damage is not counted as protection."""
        purified = self.purify(subject, Output({}, fresh=False, images={"protected": subject.originals}))
        generated = self.personalize(subject, purified)
        return replace(
            generated, seconds=purified.seconds | generated.seconds, images=purified.images | generated.images
        )

    def untuned(self, subject: Subject) -> Output:
        return self._generate(subject, None)

    def base(self) -> "Model":
        return self.victim.load_model().at(self.settings.precision)

    def prompts(self, subject: Subject) -> VictimPrompts:
        return VictimPrompts.of(self.adversary, self.settings.dataset[subject.dataset])

    def purified(self, subject: Subject, images: Pixels, table: dict[str, Any]) -> Pixels:
        from cloakbench.protections.guard import unaltered
        from cloakbench.purifiers.job import Job, run

        name, draws = self.adversary.purifier, self._draws(subject, "purifying").of(range(len(images)))
        assert name
        weights, count = self.worker.plan.purifiers[name], self.worker.progress.counter("purify")
        job = Job(draws, self.base(), self.settings.micro_batch, weights, count)
        with unaltered(self.victim.load_model(), f"purifier {name}") if PURIFIERS[name].own else nullcontext():
            return run(name, PURIFIERS[name].load(name), images, job, table)

    def trained(self, subject: Subject, images: Pixels, train: Tuning, seconds: dict[str, float]) -> "Trainee":
        from cloakbench.diffusion.pixels import to_tensor
        from cloakbench.personalize.divergence import require_convergence
        from cloakbench.personalize.dreambooth import dreambooth, encode_all
        from cloakbench.personalize.trainers import prepare

        base, prompts, micro_batch = self.base(), self.prompts(subject), self.settings.micro_batch
        request = victim_class_images(self.settings, subject.dataset, self.name)
        prior, draws = self.victim.get(request) if request else None, self._draws(subject, "victim training")
        with self.worker.timing("train", seconds):
            instances = encode_all(base, to_tensor(images), micro_batch)
            tuned = prepare(self.adversary.trainer, base, prompts, train, draws)
            how = {
                "learned": tuned.learned,
                "micro_batch": micro_batch,
                "on_step": self.worker.progress.counter("train"),
            }
            dreambooth(tuned.model, instances, prior, tuned.prompts, train, draws, **how)  # type: ignore[arg-type]
        both = prompts.instance_prompt, tuned.prompts.instance_prompt
        require_convergence(base, tuned.model, instances, both, self._draws(subject, "victim check"), micro_batch)
        return tuned

    def _generate(self, subject: Subject, images: str | None) -> Output:
        prompts, train = self.prompts(subject), self.adversary.train

        def compute() -> Entry:
            entry, model, used = Entry(), self.base(), prompts
            if images:
                model, _, used = self.trained(subject, self.cache.get(images), train, entry.seconds)
            with self.worker.timing("sample", entry.seconds):
                generated = self._sample(model, used.sample_prompts, subject)
            entry.images = self.cache.put(generated)
            return entry

        training = images and [images, self.adversary.trainer, train.model_dump(), prompts]
        sampling = [prompts.sample_prompts, self.settings.sample.model_dump(), self._whose(subject)]
        entry = self.cache.once("generate", personalize_code(), [training, sampling, self._model_inputs], compute)
        assert entry.images
        return Output(entry.seconds, entry.fresh, images={"generated": entry.images})

    def _sample(self, model: "Model", prompts: tuple[str, ...], subject: Subject) -> Pixels:
        from cloakbench.diffusion.sample import sample

        settings = self.settings
        return sample(
            model,
            # Two at a time, so that the even images and the odd ones have the same prompts.
            [prompts[index // 2 % len(prompts)] for index in range(settings.sample.images)],
            self._draws(subject, "victim sampling").of(range(settings.sample.images)),
            size=settings.size,
            steps=settings.sample.steps,
            guidance=settings.sample.guidance,
            micro_batch=settings.micro_batch,
            on_step=self.worker.progress.counter("sample"),
        )

    def _whose(self, subject: Subject) -> tuple[int, str, str]:
        return self.victim.settings.seed, self.settings.family(subject.dataset), subject.name

    def _draws(self, subject: Subject, stage: str) -> "Draws":
        from cloakbench.diffusion.draws import Draws

        return Draws(*self._whose(subject), stage)
