"""Train the pocket model from nothing: `python -m cloakbench.pocket.train OUT` (about an hour on one core)."""

import argparse
from pathlib import Path
from random import Random

import numpy as np
import torch
import torch.nn.functional as F
from diffusers import AutoencoderKL, StableDiffusionPipeline
from PIL import Image
from torch import Tensor, nn

from cloakbench.data.faces import Person
from cloakbench.data.paintings import Artist
from cloakbench.pocket import networks
from cloakbench.pocket.captions import IDENTIFIERS, caption, make_tokenizer
from cloakbench.pocket.optimize import optimize
from cloakbench.pocket.textures import texture

SEED = 0
SUBJECTS = 12_000  # of each kind, one picture each
VAE_STEPS = 20_000
UNET_STEPS = 20_000
UNET_BATCH = 24

Label = tuple[str, tuple[str, ...]]


def stack(images: list[Image.Image]) -> Tensor:
    return torch.from_numpy(np.array(images)).permute(0, 3, 1, 2)


def draw_subjects(count: int) -> tuple[Tensor, list[Label]]:
    """Pictures of subjects from seeds that the benchmark never uses, with each one's kind and traits."""
    images, labels = [], []
    for kind, subject_type in (("faces", Person), ("paintings", Artist)):
        for index in range(count):
            rng = Random(f"training/{kind}/{index}")
            subject = subject_type(rng)
            images.append(subject.picture(rng, networks.SIZE))
            labels.append((kind, tuple(subject.words)))
    return stack(images), labels


def train_vae(images: Tensor, steps: int) -> AutoencoderKL:
    vae = networks.make_vae()

    def loss_at(step: int) -> Tensor:
        # Crops are cheaper, but group normalization must also learn the statistics of whole pictures.
        if step % 8 == 0 or step > 0.9 * steps:
            batch = images[torch.randint(len(images), (4,))]
        else:
            corners = torch.randint(networks.SIZE - 31, (8, 2)).tolist()
            batch = torch.stack([images[torch.randint(len(images), ()), :, y : y + 32, x : x + 32] for y, x in corners])
        x = batch / 127.5 - 1
        posterior = vae.encode(x).latent_dist
        decoded = vae.decode(posterior.sample()).sample
        divergence = posterior.kl().mean() / posterior.mean[0].numel()
        return F.l1_loss(decoded, x) + F.mse_loss(decoded, x) + 1e-4 * divergence

    for _ in optimize(vae, loss_at, steps, lr=2.5e-3):
        pass
    return vae.eval()


def train_denoiser(vae: AutoencoderKL, images: Tensor, labels: list[Label], steps: int, out: Path) -> None:
    torch.manual_seed(SEED)
    with torch.no_grad():
        moments = torch.cat([vae.encode(batch / 127.5 - 1).latent_dist.parameters for batch in images.split(64)])
    mean, log_variance = moments.chunk(2, dim=1)
    vae.register_to_config(scaling_factor=round(1 / mean.std().item(), 5))

    tokenizer = make_tokenizer({word for _, words in labels for word in words})
    unet, text, scheduler = networks.make_unet(), networks.make_text_encoder(tokenizer), networks.make_scheduler()
    table = text.get_input_embeddings()
    identifiers = torch.tensor([tokenizer.encode(word)[1] for word in IDENTIFIERS])
    rng = Random(SEED)

    def embed(chosen: list[int]) -> Tensor:
        # Adding traits to the identifier's embedding teaches that one token can carry a whole identity,
        # which textual inversion relies on.
        prompts, traits = zip(*(caption(*labels[i], rng) for i in chosen), strict=True)
        ids = tokenizer(list(prompts), padding="max_length", return_tensors="pt").input_ids
        shares = torch.zeros(len(chosen), len(tokenizer))
        for row, words in zip(shares, traits, strict=True):
            row[tokenizer.convert_tokens_to_ids([f"{word}</w>" for word in words])] = 0.5
        extra = torch.isin(ids, identifiers)[..., None] * (shares @ table.weight)[:, None]
        with table.register_forward_hook(lambda _module, _ids, vectors: vectors + extra):
            return text(ids).last_hidden_state

    def loss_at(step: int) -> Tensor:
        chosen = torch.randint(len(labels), (UNET_BATCH,))
        z = mean[chosen] + (log_variance[chosen] / 2).exp() * torch.randn_like(mean[chosen])
        z = z * vae.config.scaling_factor
        noise, t = torch.randn_like(z), torch.randint(len(scheduler), (UNET_BATCH,))
        predicted = unet(scheduler.add_noise(z, noise, t), t, embed(chosen.tolist())).sample
        return F.mse_loss(predicted, scheduler.get_velocity(z, noise, t))

    pipeline = StableDiffusionPipeline(vae, text, tokenizer, unet, scheduler, None, None, requires_safety_checker=False)
    edges = {unet.conv_in, unet.conv_out}
    hidden = [layer for layer in unet.modules() if isinstance(layer, nn.Linear | nn.Conv2d) and layer not in edges]
    for _ in optimize(nn.ModuleList([unet, text]), loss_at, steps, lr=3e-3, by_muon=[layer.weight for layer in hidden]):
        pipeline.save_pretrained(out)


def train(out: Path, subjects: int = SUBJECTS, vae_steps: int = VAE_STEPS, unet_steps: int = UNET_STEPS) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(SEED)
    images, labels = draw_subjects(subjects)
    textures = stack([texture(Random(f"training/texture/{index}"), networks.SIZE) for index in range(subjects)])
    vae = train_vae(torch.cat([images, textures]), vae_steps)
    train_denoiser(vae, images, labels, unet_steps, out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="folder for the model, in diffusers' layout")
    train(parser.parse_args().out)
