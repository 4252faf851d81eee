"""The adversary: fine-tune the victim on a subject's images, then sample from it.

Nothing here depends on the method, so every method meets the same draws and comparisons are paired.
"""

from typing import TYPE_CHECKING

from cloakbench.data.images import Pixels
from cloakbench.stages.plan import Subject
from cloakbench.stages.priors import victim_class_images
from cloakbench.stages.worker import Output, Worker
from cloakbench.store.cache import Entry
from cloakbench.store.code import personalize_code

if TYPE_CHECKING:
    from cloakbench.diffusion.draws import Draws
    from cloakbench.diffusion.model import Model


class Trainer:
    def __init__(self, worker: Worker) -> None:
        self.worker, self.cache, self.settings = worker, worker.cache, worker.plan.settings
        settings = self.settings
        self._inputs = [worker.plan.model, settings.seed, settings.size, settings.precision]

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
            model = self._train(subject, training_images, entry.seconds) if training_images else self._base()
            with self.worker.timing("sample", entry.seconds):
                generated = self._sample(model, subject)
            entry.images = self.cache.put(generated)
            return entry

        training = training_images and [training_images, settings.train.model_dump(), prompts.class_prompt]
        family = settings.family(subject.dataset)
        sampling = [family, subject.name, prompts.instance_prompt, settings.sample.model_dump()]
        entry = self.cache.once("generate", personalize_code(), [training, sampling, self._inputs], compute)
        assert entry.images
        return Output(entry.seconds, entry.fresh, images={"generated": entry.images})

    def _train(self, subject: Subject, images: str, seconds: dict[str, float]) -> "Model":
        from cloakbench.diffusion.pixels import to_tensor
        from cloakbench.personalize.divergence import require_convergence
        from cloakbench.personalize.dreambooth import dreambooth, encode_all

        settings, prompts, base = self.settings, self.settings.dataset[subject.dataset], self._base()
        prior = self.worker.priors.get(victim_class_images(settings, subject.dataset))
        with self.worker.timing("train", seconds):
            instances, tuned = encode_all(base, to_tensor(self.cache.get(images)), settings.micro_batch), base.copy()
            dreambooth(
                tuned,
                instances,
                prior,
                prompts,
                settings.train,
                self._draws(subject, "victim training"),
                micro_batch=settings.micro_batch,
                on_step=self.worker.progress.counter("train"),
            )
        draws = self._draws(subject, "victim check")
        require_convergence(base, tuned, instances, prompts.instance_prompt, draws, settings.micro_batch)
        return tuned

    def _sample(self, model: "Model", subject: Subject) -> Pixels:
        from cloakbench.diffusion.sample import sample

        return sample(
            model,
            self.settings.dataset[subject.dataset].instance_prompt,
            self._draws(subject, "victim sampling").of(range(self.settings.sample.images)),
            size=self.settings.size,
            steps=self.settings.sample.steps,
            guidance=self.settings.sample.guidance,
            micro_batch=self.settings.micro_batch,
            on_step=self.worker.progress.counter("sample"),
        )

    def _base(self) -> "Model":
        return self.worker.model.at(self.settings.precision)

    def _draws(self, subject: Subject, stage: str) -> "Draws":
        from cloakbench.diffusion.draws import Draws

        return Draws(self.settings.seed, self.settings.family(subject.dataset), subject.name, stage)
