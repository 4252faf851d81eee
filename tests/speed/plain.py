"""The original recipes in plain eager PyTorch, with all the work that they do and throw away.

On a GPU each has the study's precision; on a CPU all have fp32. Loading, previews and saving are left out.
"""

from copy import deepcopy
from itertools import chain

import torch
from diffusers import AutoencoderKL, DDPMScheduler, PNDMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from stopwatch import forever
from torch.nn.functional import mse_loss
from torchvision.transforms import Compose, GaussianBlur, RandomHorizontalFlip
from transformers import CLIPTextModel, CLIPTokenizer

PROMPT = "a photo of sks person"


class Plain:
    def __init__(self, rig):
        self.rig, self.on_gpu = rig, rig.device != "cpu"
        self.vae = AutoencoderKL.from_pretrained(rig.folder / "vae").to(rig.device).requires_grad_(False)
        self.unet = UNet2DConditionModel.from_pretrained(rig.folder / "unet").to(rig.device)
        self.text = CLIPTextModel.from_pretrained(rig.folder / "text_encoder").to(rig.device)
        self.tokenizer = CLIPTokenizer.from_pretrained(rig.folder / "tokenizer", model_max_length=77)
        self.noising = DDPMScheduler.from_pretrained(rig.folder / "scheduler")
        self.tokens = self.tokenizer(PROMPT, padding="max_length", return_tensors="pt").input_ids.to(rig.device)
        self.images = torch.rand(4, 3, rig.size, rig.size, device=rig.device) * 2 - 1

    def cast(self, dtype, *networks):
        for network in networks or (self.vae, self.unet, self.text):
            torch.nn.Module.to(network, dtype if self.on_gpu else torch.float32)

    def mixed(self, dtype):
        return torch.autocast("cuda", dtype) if self.on_gpu and dtype else torch.autocast("cpu", enabled=False)

    def latent(self, x):
        return self.vae.encode(x.to(self.vae.dtype)).latent_dist.sample() * self.vae.config.scaling_factor

    def embed(self, count=1):
        return self.text(self.tokens.repeat(count, 1))[0]

    def predict(self, z, t=None):
        noise = torch.randn_like(z)
        t = torch.randint(1000, (len(z),), device=z.device) if t is None else t
        return self.unet(self.noising.add_noise(z, noise, t), t, self.embed(len(z))).sample.float(), noise.float()

    def denoising_loss(self, z, t=None):
        return mse_loss(*self.predict(z, t))

    def sign_step(self, x, objective):
        x = x.detach().clone().requires_grad_()
        self.unet.zero_grad()
        self.text.zero_grad()
        (loss := objective(x)).backward()
        loss.item()
        clean = self.images[: len(x)]
        return (clean + (x + x.grad.sign() / 127.5 - clean).clamp(-0.06, 0.06)).clamp(-1, 1).detach()

    def one_image(self, tick, method):
        """A sign step of Diff-Protect's or Mist's code, whose text encoder is frozen."""
        self.text.requires_grad_(False)
        target = self.images[1:2]

        def both(x):
            z, y = self.latent(x), self.latent(target)
            return self.denoising_loss(z), (z - y).square().sum(), self.denoising_loss(y)

        def mist(x):
            self.embed(), self.embed()
            return 1e4 * self.denoising_loss(self.latent(x)) - (self.latent(x) - self.latent(target)).square().sum()

        def sds(x):
            z = self.latent(x)
            with torch.no_grad():
                predicted, noise = self.predict(z)
            return (z * (predicted - noise)).sum() - (self.latent(x) - self.latent(target)).square().sum()

        objectives = {"advdm": lambda x: both(x)[0], "photoguard": lambda x: -both(x)[1], "mist": mist, "sds": sds}
        forever(tick, lambda: self.sign_step(self.images[:1], objectives[method]))

    def four_images(self, tick, method):
        """A sign step of Anti-DreamBooth's code, or of one of its forks."""
        if method != "fsgm":
            self.cast(torch.float16 if method == "metacloak" else torch.bfloat16)
        transform = Compose([GaussianBlur(7), RandomHorizontalFlip()])

        def objective(x):
            with self.mixed(torch.float16 if method == "fsgm" else None):
                loss = self.denoising_loss(self.latent(transform(x) if method == "metacloak" else x))
            with torch.no_grad():
                if method == "simac":  # the reference of the feature loss, which has no gradient
                    self.predict(self.latent(self.images))
                if method == "metacloak":
                    self.latent(self.images)
            return loss

        if method == "metacloak":
            self.unet.requires_grad_(False)
            self.text.requires_grad_(False)
        forever(tick, lambda: self.sign_step(self.images, objective))

    def search(self, tick):
        """An iteration of SimAC's, for one image: five probes and a sign step."""
        self.cast(torch.bfloat16)

        def iteration():
            for _ in range(5):
                x = self.images[:1].clone().requires_grad_()
                torch.autograd.grad(self.denoising_loss(self.latent(x)), x)[0].abs().sum().item()
            self.sign_step(self.images[:1], lambda x: self.denoising_loss(self.latent(x)))

        forever(tick, iteration)

    def copy(self, tick):
        self.cast(torch.bfloat16)
        forever(tick, lambda: deepcopy([self.unet, self.text]))

    def surrogate_training(self, tick, first):
        """A step on one instance and one class image, both encoded afresh. The `first` makes the optimizer."""
        self.cast(torch.bfloat16)
        optimizers = []

        def step():
            if first or not optimizers:
                optimizers[:] = [torch.optim.AdamW(chain(self.unet.parameters(), self.text.parameters()), lr=5e-7)]
            (loss := 2 * self.denoising_loss(self.latent(self.images[:2]))).backward()
            optimizers[0].step()
            optimizers[0].zero_grad()
            loss.item()

        forever(tick, step)

    def dreambooth(self, tick, batch, checkpointing):
        """On cached posteriors. The 8-bit optimizer is for GPUs, and would slow a CPU down."""
        weights = [*self.unet.train().parameters(), *self.text.train().parameters()]
        if checkpointing:
            self.unet.enable_gradient_checkpointing()
            self.text.gradient_checkpointing_enable()
        if self.on_gpu:
            from bitsandbytes.optim import AdamW8bit as AdamW
        else:
            from torch.optim import AdamW
        optimizer, posterior = AdamW(weights, lr=5e-7), self.vae.encode(self.images[:batch]).latent_dist

        def step():
            with self.mixed(torch.bfloat16):
                loss = 2 * self.denoising_loss(posterior.sample() * self.vae.config.scaling_factor)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
            loss.item()

        forever(tick, step)

    def sampling(self, tick):
        """A denoising step of one image."""
        self.cast(torch.bfloat16)
        sampler = PNDMScheduler.from_pretrained(self.rig.folder / "scheduler")
        pipeline = StableDiffusionPipeline(
            self.vae, self.text, self.tokenizer, self.unet, sampler, None, None, None, False
        )
        pipeline.set_progress_bar_config(disable=True)
        pipeline(PROMPT, self.rig.size, self.rig.size, 100, callback_on_step_end=lambda *_: tick() or {})

    @torch.no_grad()
    def decoding(self, tick):
        self.cast(torch.bfloat16)
        z = self.latent(self.images[:1])
        forever(tick, lambda: self.vae.decode(z))
