"""Scoring one subject: 4 protected images against their originals, and 16 generated ones against 4 references."""

import tempfile
from itertools import count, product
from pathlib import Path
from unittest.mock import patch

import colour
import numpy as np
import pyiqa
import skimage.data
import torch
from PIL import Image
from pyiqa.archs import clip_model, inception, liqe_arch
from pyiqa.archs.clip_imports import clip
from stopwatch import forever
from torchvision.models import alexnet
from torchvision.transforms.functional import resize
from transformers import Dinov2Config, Dinov2Model

from cloakbench.catalog import METRICS
from cloakbench.diffusion.device import take
from cloakbench.metrics.build import build
from cloakbench.metrics.clip import clip_input
from cloakbench.metrics.weights import WEIGHTS, weights_of


def save_random_weights(folder, save_clip):
    """In the real architectures. LIQE's text tower is cut to one layer, as it runs only when the metric is built."""

    def file(name):
        return folder / WEIGHTS[name].name

    torch.manual_seed(0)
    torch.save(alexnet().features.state_dict(prefix="features."), file("alexnet"))
    torch.save((torch.randn(770), torch.randn(770, 36)), file("brisque"))
    save_clip(clip_model.CLIP(1024, 224, (3, 4, 6, 3), 64, None, 77, 49408, 512, 8, 12), file("clip_rn50"))
    save_clip(clip_model.CLIP(512, 224, 12, 768, 32, 77, 49408, 512, 8, 12), file("clip_vit"))
    liqe = clip_model.CLIP(512, 224, 12, 768, 32, 77, 49408, 512, 8, 1).requires_grad_(False)
    liqe.logit_scale.fill_(np.log(100))
    torch.save({"params": liqe.state_dict(prefix="clip_model.")}, file("liqe"))
    save_clip(liqe, folder / "liqe-backbone.pt")

    def draw(network, url):
        for weight in filter(lambda weight: weight.dim() == 4, network.parameters()):
            torch.nn.init.kaiming_normal_(weight)  # with torchvision's own, the features would overflow
        torch.save(network.state_dict(), file("inception"))

    with patch.object(inception, "load_pretrained_network", draw):
        inception.InceptionV3()
    dino = Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    Dinov2Model(dino).save_pretrained(file("dino").parent)
    return folder


class Scoring:
    def __init__(self, rig):
        self.rig, self._shifts = rig, count(1)
        self._photo = np.asarray(Image.fromarray(skimage.data.coffee()).resize((rig.size, rig.size)))

    def pictures(self, metric):
        """New ones at each call, so that nothing can be remembered."""
        counts = 16 if METRICS[metric].kind == "generation" else 4, 4
        return [np.stack([np.roll(self._photo, 7 * next(self._shifts), 1) for _ in range(n)]) for n in counts]

    def file(self, name):
        return str(self.rig.folder / WEIGHTS[name].name)


class OurScoring(Scoring):
    def metrics(self, tick, *names):
        take(self.rig.device, threads=0, workers=1)
        place = {"device": self.rig.device} if "device" in METRICS[names[0]].settings else {}
        measures = [build(name, [self.rig.folder / w.name for w in weights_of(name)], **place) for name in names]

        def score():
            images, against = self.pictures(names[0])
            return [measure(images, against) for measure in measures]

        forever(tick, score)


class PlainScoring(Scoring):
    """pyiqa, called per image. What it lacks comes from colour-science, transformers or its CLIP."""

    @torch.no_grad()
    def metrics(self, tick, *names):
        scores = [getattr(self, name)() for name in names if hasattr(self, name)]

        def score():
            images, against = self.pictures(names[0])
            return [one(images, against) for one in scores]

        forever(tick, score)

    def tensor(self, picture, side=None):
        x = torch.tensor(picture, device=self.rig.device).permute(2, 0, 1)[None].contiguous() / 255
        return resize(x, [side, side]).clamp(0, 1) if side else x

    def create(self, name, **options):
        return pyiqa.create_metric(name, device=self.rig.device, **options)

    def paired(self, metric, pairs=zip):
        return lambda a, b: [metric(self.tensor(x), self.tensor(y)).item() for x, y in pairs(a, b)]

    def alone(self, metric, side=None):
        return lambda images, _: [metric(self.tensor(picture, side)).item() for picture in images]

    def psnr(self):
        return self.paired(self.create("psnr"))

    def gen_psnr(self):
        return self.paired(self.create("psnr"), product)

    def ssim(self):
        return self.paired(self.create("ssim"))

    def lpips(self):
        with patch("torchvision.models.alexnet", lambda **_: alexnet()):
            return self.paired(self.create("lpips", pretrained=False))

    def ciede2000(self):
        def lab(picture):
            return colour.XYZ_to_Lab(colour.sRGB_to_XYZ(picture / 255))

        return lambda a, b: [np.linalg.norm(colour.delta_E(lab(x), lab(y))) for x, y in zip(a, b, strict=True)]

    def brisque(self):
        return self.alone(self.create("brisque", pretrained_model_path=self.file("brisque")), 256)

    def clip_iqa(self):
        metric = self.create("clipiqa", backbone=self.file("clip_rn50"))
        metric.net.prompt_pairs = clip.tokenize(["Good photo.", "Bad photo."])
        return self.alone(metric, 224)

    def clip_iqac(self):
        network = clip_model.load(self.file("clip_vit"), "cpu").to(self.rig.device)
        tokens = clip.tokenize(["good face", "bad face"]).to(self.rig.device)

        def contrast(picture):
            x = resize(clip_input(picture, self.rig.device), [224, 224])
            return network(x, tokens, pos_embedding=True)[0].softmax(dim=-1)[0, 0].item()

        return lambda images, _: list(map(contrast, images))

    clip_face_iqa = clip_iqac

    def liqe(self):
        backbone = clip_model.load(str(self.rig.folder / "liqe-backbone.pt"), "cpu")
        with patch.multiple(liqe_arch, load=lambda *_: backbone, DEFAULT_CACHE_DIR=self.rig.folder):
            return self.alone(self.create("liqe_mix", pretrained_model_path=self.file("liqe")))

    def dino_sim(self):
        network = Dinov2Model.from_pretrained(Path(self.file("dino")).parent).to(self.rig.device)
        return lambda a, b: [network(self.tensor(picture, 224)).pooler_output.cpu() for picture in (*a, *b)]

    def fid(self):
        state = torch.load(self.file("inception"))
        with patch.object(inception, "load_pretrained_network", lambda network, url: network.load_state_dict(state)):
            metric = self.create("fid")

        def between_folders(*sets):
            with tempfile.TemporaryDirectory() as a, tempfile.TemporaryDirectory() as b:
                for folder, pictures in zip((a, b), sets, strict=True):
                    for index, picture in enumerate(pictures):
                        Image.fromarray(picture).save(f"{folder}/{index}.png", compress_level=0)
                return metric(a, b, verbose=False)

        return between_folders
