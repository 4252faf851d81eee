from pathlib import Path
from random import Random

import pytest
import torch

from cloakbench.config.schema import ModelSettings
from cloakbench.data.faces import Person
from cloakbench.data.paintings import Artist
from cloakbench.diffusion.checkpoint import locate
from cloakbench.diffusion.load import load_model
from cloakbench.diffusion.pixels import to_tensor
from cloakbench.pocket.captions import caption
from cloakbench.pocket.train import train


def test_it_is_under_10_mb(pocket):
    assert sum(file.stat().st_size for file in Path(pocket.model.source).rglob("*")) < 10**7


def test_its_vae_gives_faces_back(model, face):
    x = to_tensor(face.protect)
    error = model.vae.decode(model.vae.encode(x).latent_dist.mean).sample - x
    assert 10 * torch.log10(4 / error.square().mean()) > 29


@pytest.mark.parametrize(("kind", "subject"), [("faces", Person), ("paintings", Artist)])
def test_every_word_of_a_caption_is_one_token(model, kind, subject):
    rng = Random(0)
    for prompt, _ in (caption(kind, subject(rng).words, rng) for _ in range(200)):
        assert len(model.tokenizer.tokenize(prompt)) == len(prompt.split()) <= 14


def test_the_script_repeats_and_makes_the_shipped_architecture(tmp_path, model, weights_of):
    for name in "ab":
        train(tmp_path / name, subjects=100, vae_steps=2, unet_steps=2)
    a, b = (load_model(locate(ModelSettings(source=str(tmp_path / name)))) for name in "ab")
    assert torch.equal(weights_of(a.vae, a.unet, a.text_encoder), weights_of(b.vae, b.unet, b.text_encoder))
    assert (
        weights_of(a.vae, a.unet, a.text_encoder).shape == weights_of(model.vae, model.unet, model.text_encoder).shape
    )
    assert a.tokenizer.get_vocab() == model.tokenizer.get_vocab()
    assert a.sampler.config == model.sampler.config
