import re

import pytest
import torch

from cloakbench.catalog import TRAINERS
from cloakbench.config.prompts import VictimPrompts
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.pixels import to_tensor
from cloakbench.personalize.dreambooth import dreambooth
from cloakbench.personalize.trainers import prepare

ATTENTION = r"unet.*attn[12]\.(to_q|to_k|to_v|to_out\.0)"
LEARNING = {
    "dreambooth": r".*",
    "lora": rf"{ATTENTION}\.lora_[AB].*",
    "krona": rf"{ATTENTION}\.parametrizations\.weight\.0\.[AB]",
    "textual_inversion": r".*token_embedding\.vector",
    "custom_diffusion": r".*token_embedding\.vector|unet.*attn2\.to_[kv]\.weight",
}


@pytest.fixture
def trainee(model, pocket):
    def make(name, precision="fp32"):
        adversary = pocket.adversary[name]
        prompts = VictimPrompts.of(adversary, pocket.dataset["faces"])
        return prepare(name, model.at(precision), prompts, adversary.train, Draws(0, "", "", ""))

    return make


def weights(model):
    networks = {"unet": model.unet, "text": model.text_encoder, "vae": model.vae}
    return {name: weight.clone() for name, weight in torch.nn.ModuleDict(networks).state_dict().items()}


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", TRAINERS)
def test_it_changes_the_weights_that_it_should_and_no_others(name, precision, trainee, model, pocket, face):
    shared, vocabulary = weights(model), len(model.tokenizer)
    tuned, learned, prompts = trainee(name, precision)
    before, images = weights(tuned), model.encode(to_tensor(face.protect))
    settings = pocket.adversary[name].train.model_copy(update={"steps": 2})
    dreambooth(tuned, images, images, prompts, settings, Draws(0, "", "", ""), learned=learned, micro_batch=8)
    changed = {key for key, weight in weights(tuned).items() if not torch.equal(weight, before[key])}
    expected = {key for key in before if re.fullmatch(LEARNING[name], key) and not key.startswith("vae")}
    assert set() < changed <= expected
    assert changed == expected or (name == "dreambooth" and len(changed) > 0.95 * len(expected))
    assert all(torch.equal(weight, shared[key]) for key, weight in weights(model).items())
    assert len(model.tokenizer) == vocabulary


@pytest.mark.parametrize("name", TRAINERS)
def test_it_starts_as_the_base_model_and_alike_each_time(name, trainee, model):
    (tuned, _, prompts), z = trainee(name), torch.randn(1, 4, 16, 16)
    start = "a photo of person person" if name == "textual_inversion" else "a photo of sks person"
    ours, base = (
        m.predict(z, torch.tensor([300]), m.embed([p])) for m, p in ((tuned, prompts.instance_prompt), (model, start))
    )
    torch.testing.assert_close(ours, base, atol=1e-4, rtol=1e-4)
    assert all(map(torch.equal, weights(tuned).values(), weights(trainee(name).model).values()))
    assert prompts.sample_prompts == (prompts.instance_prompt,)


def test_a_kronecker_update_is_not_of_low_rank(trainee):
    layer = trainee("krona").model.unet.mid_block.attentions[0].transformer_blocks[0].attn1.to_q
    (update,) = layer.parametrizations.weight
    update.B.normal_()
    assert (update.A.shape, update.B.shape) == ((8, 4), (8, 16))
    assert torch.linalg.matrix_rank(layer.weight - layer.parametrizations.weight.original, rtol=1e-4) == 4 * 8
