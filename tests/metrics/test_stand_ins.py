"""The metrics whose real weights the tests cannot get, against second implementations on the same random weights."""

from dataclasses import replace

import numpy as np
import piq
import pytest
import torch
from PIL import Image
from pyiqa.archs import clip_model, liqe_arch
from pyiqa.archs.clip_imports import clip
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3
from torchmetrics.image.fid import FrechetInceptionDistance
from torchvision import transforms
from transformers import CLIPConfig, CLIPImageProcessorPil, CLIPModel

from cloakbench.errors import InputError
from cloakbench.metrics.build import build, verify
from cloakbench.metrics.weights import WEIGHTS
from cloakbench.stages import Scorer
from cloakbench.stages.preflight import preflight
from cloakbench.stages.progress import Progress
from cloakbench.stages.worker import Output, Worker

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def with_statistics(network):
    """A new batch norm does nothing, and so would hide a fault in folding it away."""
    for norm in (module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)):
        norm.running_mean.normal_(std=0.02)
        norm.running_var.uniform_(0.8, 1.2)


def narrow_clip(layers, width, patch):
    """OpenAI's architecture with fewer, narrower layers. Its weights are fp16 numbers, as theirs are."""
    torch.manual_seed(0)
    network = clip_model.CLIP(32, 224, layers, width, patch, 77, 49408, 64, 1, 1)
    with torch.no_grad():
        for name, weight in network.named_parameters():
            if "bn3.weight" in name:  # zeros would switch the residual branches off
                weight.fill_(1)
            if "visual" in name and "in_proj_bias" in name:  # zeros at first, too
                weight.normal_()
        network.logit_scale.fill_(np.log(100))
    with_statistics(network)
    clip_model.convert_weights(network)
    return network.float().eval().requires_grad_(False)


@pytest.fixture(scope="module")
def vit():
    return narrow_clip(2, 64, 32)


@pytest.fixture(scope="module")
def liqe_file(folder):
    network = narrow_clip(2, 128, 32)  # two heads
    network.visual.proj += 1e-3 * torch.randn_like(network.visual.proj)  # fine-tuned, so no longer fp16 numbers
    torch.save({"params": network.state_dict(prefix="clip_model.")}, folder / "liqe_mix.pt")
    return folder / "liqe_mix.pt"


def each(measure, pictures):
    """The scores one at a time, which must not depend on what else is scored with them."""
    scores = [measure(picture[None], None) for picture in pictures]
    assert measure(pictures[::-1], None) == pytest.approx(np.mean(scores), abs=1e-5)
    return scores


def as_tensor(pictures):
    return torch.tensor(pictures).permute(0, 3, 1, 2)


@pytest.fixture(scope="module")
def inception(folder):
    torch.manual_seed(0)
    file = folder / WEIGHTS["inception"].name
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FeatureExtractorInceptionV3, "load_state_dict", lambda self, state: None)
        torch.save({}, file)
        blank = FeatureExtractorInceptionV3("stand-in", ["2048"], feature_extractor_weights_path=str(file))
    for weight in blank.parameters():
        if weight.dim() == 4:
            torch.nn.init.kaiming_normal_(weight)
    with_statistics(blank)
    torch.save(blank.state_dict(), file)
    return file


def test_fid_is_that_of_torchmetrics_after_the_studys_resize(inception, pictures):
    theirs = FrechetInceptionDistance(feature=2048, feature_extractor_weights_path=str(inception))
    generated, real = np.concatenate([pictures[:2], pictures[:1, ::-1]]), pictures[2:]
    a, b = (theirs.inception(transforms.Resize((299, 299))(as_tensor(s))).double() for s in (generated, real))
    # In the span of the five features, torchmetrics' own formula is quick.
    basis = torch.linalg.qr(torch.cat([a, b]).T).Q
    small = FrechetInceptionDistance(feature=torch.nn.Identity(), input_img_size=(5,))
    small.update(a @ basis, real=False)
    small.update(b @ basis, real=True)
    assert small.compute() > 1
    assert build("fid", [inception])(generated, real) == pytest.approx(small.compute().item(), rel=1e-4)


def test_clip_iqa_is_that_of_piq_after_the_studys_resize(save_clip, folder, pictures, monkeypatch):
    network = narrow_clip((1, 1, 1, 1), 8, None)
    network.logit_scale.fill_(np.log(20))  # at 100, random weights give probabilities that fp32 cannot tell from 1
    theirs = piq.feature_extractors.clip.build_model(network.state_dict()).float()
    monkeypatch.setattr("piq.feature_extractors.clip.load", lambda: theirs)
    torch.save(clip.tokenize(["Good photo.", "Bad photo."]), folder / "tokens.pt")
    monkeypatch.setattr("piq.clip_iqa.download_tensor", lambda *_, **__: torch.load(folder / "tokens.pt"))
    prepare = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor()])
    expected = piq.CLIPIQA()(torch.stack([prepare(Image.fromarray(picture)) for picture in pictures])).flatten()

    scores = each(build("clip_iqa", [save_clip(network, folder / "RN50.pt")]), pictures)
    assert expected.logit().std() > 0.002
    assert torch.tensor(scores).logit().tolist() == pytest.approx(expected.logit().tolist(), abs=1e-4)


def in_transformers(network):
    size = {"hidden_size": 64, "intermediate_size": 256, "num_attention_heads": 1}
    text, vision = (size | {"num_hidden_layers": layers} for layers in (1, 2))
    theirs = CLIPModel(CLIPConfig(text_config=text, vision_config=vision, projection_dim=32)).eval()
    names = {
        "visual.transformer.resblocks": "vision_model.encoder.layers",
        "transformer.resblocks": "text_model.encoder.layers",
        "visual.conv1": "vision_model.embeddings.patch_embedding",
        "visual.class_embedding": "vision_model.embeddings.class_embedding",
        "visual.positional_embedding": "vision_model.embeddings.position_embedding.weight",
        "positional_embedding": "text_model.embeddings.position_embedding.weight",
        "token_embedding": "text_model.embeddings.token_embedding",
        "visual.ln_pre": "vision_model.pre_layrnorm",
        "visual.ln_post": "vision_model.post_layernorm",
        "ln_final": "text_model.final_layer_norm",
        "ln_": "layer_norm",
        "attn.": "self_attn.",
        "c_fc": "fc1",
        "c_proj": "fc2",
    }
    state = network.state_dict()
    converted = {"visual_projection.weight": state.pop("visual.proj").T}
    converted["text_projection.weight"] = state.pop("text_projection").T
    for key, value in state.items():
        for old, new in names.items():
            key = key.replace(old, new)
        if "in_proj_" in key:
            converted |= {key.replace("in_proj_", f"{n}_proj."): v for n, v in zip("qkv", value.chunk(3), strict=True)}
        else:
            converted[key] = value
    theirs.load_state_dict(converted)
    return theirs


@pytest.mark.parametrize(
    ("metric", "settings", "prompts"),
    [
        ("clip_iqac", {"quality_word": "artwork"}, ["a good photo of artwork", "a bad photo of artwork"]),
        ("clip_face_iqa", {}, ["good face", "bad face"]),
    ],
)
def test_the_clip_contrasts_are_those_of_transformers(save_clip, vit, folder, pictures, metric, settings, prompts):
    images = CLIPImageProcessorPil()([Image.fromarray(picture) for picture in pictures], return_tensors="pt")
    with torch.no_grad():
        good, bad = (
            in_transformers(vit)(input_ids=clip.tokenize(prompts).long(), **images).logits_per_image.softmax(1).T
        )
    scores = each(build(metric, [save_clip(vit, folder / "ViT-B-32.pt")], **settings), pictures)
    assert (good - bad).std() > 0.005
    assert scores == pytest.approx((good - bad).tolist(), abs=1e-4)


@pytest.mark.parametrize("side", [512, 256])
def test_liqe_is_that_of_pyiqas_own_class(liqe_file, pictures, monkeypatch, tmp_path, side):
    monkeypatch.setattr(liqe_arch, "load", lambda *_: narrow_clip(2, 128, 32))
    monkeypatch.setattr(liqe_arch, "DEFAULT_CACHE_DIR", tmp_path)
    pictures, joint, softmax = pictures[:, :side, :side], [], torch.nn.functional.softmax
    with torch.no_grad(), monkeypatch.context() as patch:
        theirs = liqe_arch.LIQE(pretrained="mix", pretrained_model_path=str(liqe_file)).eval()
        patch.setattr(liqe_arch.F, "softmax", lambda *a, **k: joint.append(softmax(*a, **k)) or joint[-1])
        expected = torch.cat([theirs(x[None] / 255) for x in as_tensor(pictures)]).flatten()
    quality = build("liqe", [liqe_file])
    assert expected.std() > 0.01
    assert each(quality, pictures) == pytest.approx(expected.tolist(), abs=1e-4)

    # Random weights may never pick "human", so it is moved to the scene that they pick for the first picture.
    scenes = torch.cat([p for p in joint if p.shape == (1, 495)]).view(4, 5, 9, 11).sum(dim=(1, 3)).argmax(dim=1)
    monkeypatch.setattr("cloakbench.metrics.liqe.SCENES", ["human" if n == scenes[0] else "other" for n in range(9)])
    assert each(build("liqe_scene_human", [liqe_file]), pictures) == (scenes == scenes[0]).tolist()
    with pytest.raises(InputError, match="at least 224 px"):
        quality(pictures[:, :223], None)


def test_stand_ins_are_refused_in_a_run(save_clip, vit, folder, tmp_path):
    with pytest.raises(InputError, match="does not hold the published weights"):
        verify("clip_iqac", [save_clip(vit, folder / "ViT-B-32.pt")])
    untrained = clip_model.CLIP(32, 224, 2, 64, 32, 77, 49408, 64, 1, 1)
    torch.save({"params": untrained.state_dict(prefix="clip_model.")}, tmp_path / "liqe_mix.pt")
    with pytest.raises(InputError, match="cannot be loaded"):
        verify("liqe", [tmp_path / "liqe_mix.pt"])


@pytest.mark.usefixtures("inception", "liqe_file", "svm")
def test_a_run_gives_each_dataset_its_own_metrics_and_words(
    save_clip, vit, folder, settings_from, tmp_path, monkeypatch
):
    save_clip(narrow_clip((1, 1, 1, 1), 8, None), folder / "RN50.pt")
    file = save_clip(vit, folder / "ViT-B-32.pt")
    for name in ("inception", "clip_rn50", "clip_vit"):
        monkeypatch.setitem(WEIGHTS, name, replace(WEIGHTS[name], sha256=""))
    for_all, for_faces = {"fid", "brisque", "liqe", "clip_iqa", "clip_iqac"}, {"liqe_scene_human", "clip_face_iqa"}
    options = (
        f"--metrics {','.join(for_all | for_faces)} --set weights={folder} --set size=224 --set compare_with=originals"
    )
    settings = settings_from(f"{options} --subjects 1 --method noise")
    worker = Worker(preflight(settings, settings.cells, tmp_path), Progress(print), "cpu")
    scorer = Scorer(worker)
    for dataset, word, metrics in (("faces", "face", for_all | for_faces), ("paintings", "artwork", for_all)):
        (subject,) = worker.plan.datasets[dataset].subjects
        scores = scorer.generation(Output({}, True, images={"generated": subject.originals}), subject).scores
        assert set(scores) == metrics
        assert scores["fid"] == pytest.approx(0, abs=1e-3)
        assert scores["clip_iqac"] == build("clip_iqac", [file], quality_word=word)(
            worker.cache.get(subject.originals), None
        )
        assert scorer.training_set(subject).training_set == {name: scores[name] for name in for_all - {"fid"}}
