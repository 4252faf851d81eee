"""The adversary: fine-tune the victim on a subject's images, then sample from it.

Nothing here depends on the method, so every method meets the same draws and comparisons are paired.
"""

from typing import TYPE_CHECKING

from cloakbench.data.images import Pixels
from cloakbench.stages.plan import Subject
from cloakbench.stages.worker import Output, Worker
from cloakbench.store.cache import Entry
from cloakbench.store.code import personalize_code

if TYPE_CHECKING:
    from cloakbench.diffusion.draws import Draws
    from cloakbench.diffusion.model import Model, Posterior


class Trainer:
    def __init__(self, worker: Worker) -> None:
        self.worker, self.cache, self.settings = worker, worker.cache, worker.plan.settings
        self._priors: dict[str, Posterior] = {}
        settings = self.settings
        self._inputs = [worker.plan.model, settings.seed, settings.size, settings.precision, personalize_code()]

    def personalize(self, subject: Subject, protected: Output) -> Output:
        return self._generate(subject, protected.images["protected"])

    def clean(self, subject: Subject) -> Output:
        return self._generate(subject, subject.originals)

    def untuned(self, subject: Subject) -> Output:
        return self._generate(subject, None)

    def _generate(self, subject: Subject, training_images: str | None) -> Output:
        settings, prompts = self.settings, self.settings.dataset[subject.dataset]

        def compute() -> Entry:
            entry = Entry()
            model = self._train(subject, training_images, entry.seconds) if training_images else self.worker.model
            draws = self._draws(subject.dataset, subject.name, "victim sampling").of(range(settings.sample.images))
            with self.worker.timing("sample", entry.seconds):
                generated = self._sample(model, prompts.instance_prompt, draws, settings.sample.steps, "sample")
            entry.images = self.cache.put(generated)
            return entry

        training = training_images and [training_images, settings.train.model_dump(), prompts.class_prompt]
        sampling = [subject.dataset, subject.name, prompts.instance_prompt, settings.sample.model_dump()]
        entry = self.cache.once("generate", [training, sampling, self._inputs], compute)
        assert entry.images
        return Output(entry.seconds, entry.fresh, images={"generated": entry.images})

    def _train(self, subject: Subject, images: str, seconds: dict[str, float]) -> "Model":
        from cloakbench.personalize.divergence import require_convergence
        from cloakbench.personalize.dreambooth import dreambooth

        settings, base, prior = self.settings, self.worker.model, self._prior(subject.dataset)
        prompts = settings.dataset[subject.dataset]
        with self.worker.timing("train", seconds):
            instances = self._encode(images)
            tuned = dreambooth(
                base,
                instances,
                prior,
                prompts,
                settings.train,
                self._draws(subject.dataset, subject.name, "victim training"),
                precision=settings.precision,
                micro_batch=settings.micro_batch,
                on_step=self.worker.progress.counter("train"),
            )
        draws = self._draws(subject.dataset, subject.name, "victim check")
        require_convergence(base, tuned, instances, prompts.instance_prompt, draws, settings.micro_batch)
        return tuned

    def _prior(self, dataset: str) -> "Posterior":
        """The class images: made once for all subjects and workers, and encoded once per worker."""
        if dataset not in self._priors:
            train, prompt, model = self.settings.train, self.settings.dataset[dataset].class_prompt, self.worker.model
            draws = self._draws(dataset, "", "victim class images").of(range(train.class_images))
            entry = self.cache.once(
                "class",
                [dataset, prompt, train.class_images, train.class_steps, self.settings.sample.guidance, self._inputs],
                lambda: Entry(
                    images=self.cache.put(self._sample(model, prompt, draws, train.class_steps, "class images"))
                ),
            )
            assert entry.images
            self._priors[dataset] = self._encode(entry.images)
        return self._priors[dataset]

    def _encode(self, images: str) -> "Posterior":
        from cloakbench.diffusion.pixels import to_tensor
        from cloakbench.personalize.dreambooth import encode_all

        return encode_all(self.worker.model, to_tensor(self.cache.get(images)), self.settings.micro_batch)

    def _sample(self, model: "Model", prompt: str, draws: "Draws", steps: int, stage: str) -> Pixels:
        from cloakbench.diffusion.sample import sample

        return sample(
            model,
            prompt,
            draws,
            size=self.settings.size,
            steps=steps,
            guidance=self.settings.sample.guidance,
            precision=self.settings.precision,
            micro_batch=self.settings.micro_batch,
            on_step=self.worker.progress.counter(stage),
        )

    def _draws(self, dataset: str, subject: str, stage: str) -> "Draws":
        from cloakbench.diffusion.draws import Draws

        return Draws(self.settings.seed, dataset, subject, stage)
