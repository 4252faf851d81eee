"""The product's own steps, as the `full` preset runs them; on a CPU, in fp32."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from stopwatch import forever
from torchvision.models import vgg16

from cloakbench.api import ATTENTION, GEGLU, add_lora
from cloakbench.catalog import METRICS, PURIFIERS
from cloakbench.config.load import load_settings
from cloakbench.config.options import Options
from cloakbench.config.prompts import VictimPrompts
from cloakbench.data.drawn import draw_subject
from cloakbench.diffusion.checkpoint import locate
from cloakbench.diffusion.device import take
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.hardware import Hardware
from cloakbench.diffusion.load import load_model
from cloakbench.diffusion.sample import sample
from cloakbench.extras import caat
from cloakbench.metrics.build import build
from cloakbench.personalize.dreambooth import dreambooth, encode_all
from cloakbench.personalize.trainers import prepare
from cloakbench.protections.ascent import sign_step
from cloakbench.protections.surrogate import Surrogate
from cloakbench.protections.timesteps import search
from cloakbench.purifiers.job import Job, run
from cloakbench.stages.method import ConfiguredMethod
from cloakbench.stages.preflight import resolve_device

# A quarter of the width has no layer that 64 divides.
ON_A_CPU = (
    "trainer.krona.factors=[16, 8]",
    "precision=fp32",
    "method.all.precision=fp32",
    "method.all.train.precision=fp32",
)


def settings_for(rig):
    changes = [f"size={rig.size}", f"device={rig.device}", *(ON_A_CPU if rig.device == "cpu" else ()), *rig.settings]
    return resolve_device(load_settings(Options.of(model=rig.folder, set=changes)))[1]


class Ours:
    def __init__(self, rig):
        self.rig, self.settings = rig, settings_for(rig)
        take(rig.device, self.settings.threads, workers=1)
        self.model = load_model(locate(self.settings.model), rig.device, Hardware.of(self.settings))
        self.pixels = np.stack([draw_subject("faces", 0, rig.size).protect[index] for index in range(4)])

    def method(self, name):
        """Its task, and its settings."""
        method = ConfiguredMethod(name, "faces", self.settings)
        task = method.task("speed", dict(zip("0123", self.pixels, strict=True)), 8, self.model, Path())
        task = replace(task, model=task.model.at(method.settings.precision))
        return replace(task, class_images=task.model.encode(task.clean[:1])[[0, 0]]), method.settings

    def sign_step(self, tick, name):
        task, settings = self.method(name)
        objective = self.settings.catalog_entry(name).load().objective(task, settings)
        forever(tick, lambda: sign_step(task, objective, task.clean, 1))

    def search(self, tick):
        task, settings = self.method("simac")
        search(replace(task, counter=lambda loop: tick() or tick), 0, settings.search, 1)

    def surrogate_training(self, tick, name, first):
        task, settings = self.method(name)
        surrogate = Surrogate(task, settings.train.model_copy(update={"steps": 1 if first else 1000}))
        images = task.class_images
        lora = add_lora(surrogate.model, settings.rank, task.draws, ATTENTION + GEGLU) if name == "ace_attack" else None
        if first:
            forever(tick, lambda: surrogate.train(images, turn=0))
        tick()
        surrogate.train(images, learned=lora, on_step=tick)

    def look_ahead(self, tick):
        """What a round of ASPL does besides its steps."""
        task, settings = self.method("aspl")
        surrogate = Surrogate(task, settings.train)
        forever(tick, lambda: surrogate.restore(surrogate.state()))

    def embedding(self, tick):
        model = self.method("aspl")[0].model
        forever(tick, lambda: model.embed(["a photo of sks person"]))

    def encoding(self, tick):
        task = self.method("aspl")[0]
        forever(tick, lambda: encode_all(task.model, task.clean[:2], task.micro_batch))

    def caat(self, tick):
        task, settings = self.method("caat")
        caat.protect(replace(task, counter=lambda loop: tick() or tick), settings)

    def fine_tuning(self, tick, trainer="dreambooth"):
        task, settings = self.method("aspl")[0], self.settings
        adversary, images = settings.adversary[trainer], task.class_images[[0] * 4]
        usual = VictimPrompts.of(adversary, settings.dataset["faces"])
        tuned, learned, prompts = prepare(
            trainer, self.model.at(settings.precision), usual, adversary.train, task.draws
        )
        tick()
        options = {"learned": learned, "micro_batch": settings.micro_batch, "on_step": tick}
        dreambooth(tuned, images, images, prompts, adversary.train, task.draws, **options)

    def purifying(self, tick, name):
        table = next(adversary.purify for adversary in self.settings.adversary.values() if adversary.purifier == name)
        job = Job(Draws(0, "", "", "").of([0]), self.model.at(self.settings.precision), on_step=tick)
        if name == "impress":
            vgg = {f"features.{key}": value for key, value in vgg16().features.state_dict().items()}
            save_file(vgg, file := self.rig.folder / "vgg.safetensors")
            job = replace(job, weights=[file])
        forever(tick, lambda: run(name, PURIFIERS[name].load(name), self.pixels[:1], job, table))

    def probing(self, tick, name):
        measure = build(name, [self.model], **dict.fromkeys(METRICS[name].settings, "a photo of sks person"))
        forever(tick, lambda: measure(self.pixels[:1], self.pixels[1:2]))

    def sampling(self, tick):
        """A denoising step of as many images as go together."""
        task, settings = self.method("aspl")[0], self.settings
        model = self.model.at(settings.precision)
        object.__setattr__(model, "predict", lambda *inputs, predict=model.predict: tick() or predict(*inputs))
        options = settings.sample.model_dump(exclude={"images"}) | {"micro_batch": settings.micro_batch}
        sample(model, task.prompts.instance_prompt, task.draws.of(range(16)), size=settings.size, **options)

    @torch.no_grad()
    def decoding(self, tick):
        z, model = self.method("aspl")[0].class_images.mean[:1], self.model.at(self.settings.precision)
        forever(tick, lambda: model.decode(z))
