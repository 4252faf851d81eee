import math
import shutil

import colour
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.models import alexnet as untrained_alexnet
from transformers import AutoModel, BitImageProcessorPil

from cloakbench.data.drawn import draw_subject
from cloakbench.errors import BrokenRun, InputError
from cloakbench.metrics.build import build, verify
from cloakbench.metrics.features import frechet_distance
from cloakbench.metrics.weights import find_weights


def flat(*levels):
    return np.stack([np.full((16, 16, 3), level, dtype=np.uint8) for level in levels])


def decibels(error):
    return 20 * math.log10(255 / error)


@pytest.mark.parametrize(
    ("metric", "images", "against", "expected"),
    [
        ("psnr", flat(104, 92), flat(100, 100), (decibels(4) + decibels(8)) / 2),
        ("psnr", flat(100), flat(100), 80),
        ("gen_psnr", flat(0, 10), flat(20, 40, 50), np.mean([decibels(e) for e in (20, 40, 50, 10, 30, 40)])),
        ("max_change", flat(3, 250), flat(0, 255), 5),
        ("ssim", flat(51), flat(102), (2 * 0.2 * 0.4 + 1e-4) / (0.2**2 + 0.4**2 + 1e-4)),
        ("ciede2000", flat(0), flat(255), 100 * 16),
    ],
)
def test_values_worked_out_by_hand(metric, images, against, expected):
    assert build(metric, [])(images, against) == pytest.approx(expected, rel=1e-4)


def test_ciede2000_is_that_of_colour_science():
    pictures = np.random.default_rng(0).integers(256, size=(2, 3, 32, 32, 3), dtype=np.uint8)
    pictures[0, :, :4] = pictures[0, :, :4, :, :1]  # greys, which have no hue
    maps = colour.delta_E(*colour.XYZ_to_Lab(colour.sRGB_to_XYZ(pictures / 255)), method="CIE 2000")
    assert build("ciede2000", [])(*pictures) == pytest.approx(np.linalg.norm(maps, axis=(1, 2)).mean(), rel=1e-9)


def test_dino_sim_follows_the_models_own_recipe(dino_files, face):
    network = AutoModel.from_pretrained(dino_files[0].parent, use_kernels=False)
    processor = BitImageProcessorPil(
        size={"shortest_edge": 256}, image_mean=[0.485, 0.456, 0.406], image_std=[0.229, 0.224, 0.225]
    )
    with torch.no_grad():
        tokens = network(**processor([Image.fromarray(p) for p in face.protect], return_tensors="pt")).pooler_output
    expected = torch.cosine_similarity(tokens[:2, None], tokens[None, 2:], dim=-1).mean().item()
    assert build("dino_sim", dino_files)(face.protect[:2], face.protect[2:]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("dataset", ["faces", "paintings"])
def test_dino_sim_tells_subjects_apart(dino_files, dataset):
    measure = build("dino_sim", dino_files, dino_size=56)
    one, other = draw_subject(dataset, 0, 64), draw_subject(dataset, 1, 64)
    assert measure(one.protect, one.reference) > measure(other.protect, one.reference)


def test_real_weights_are_accepted_from_the_users_folder(dino_files, alexnet, svm, yunet, tmp_path):
    (tmp_path / "dinov2-small").mkdir()
    for file in dino_files:
        (tmp_path / "dinov2-small" / file.name).symlink_to(file)
    for file in (alexnet, svm, yunet):
        shutil.copy(file, tmp_path)
    for metric in ("dino_sim", "fd_dino", "lpips", "brisque", "face_fail_rate"):
        files = find_weights(metric, tmp_path)
        assert all(file.is_relative_to(tmp_path) for file in files)
        verify(metric, files)


def test_other_weights_under_the_right_name_are_refused(tmp_path):
    file = tmp_path / "alexnet-owt-7be5be79.pth"
    torch.manual_seed(0)
    torch.save(untrained_alexnet().features.state_dict(prefix="features."), file)
    with pytest.raises(InputError, match="does not hold the published weights"):
        verify("lpips", [file])
    file.write_text("<html>Access denied</html>")
    with pytest.raises(InputError, match="cannot be loaded"):
        verify("lpips", [file])


def test_another_training_of_brisque_is_refused(svm, tmp_path):
    coefficients, vectors = torch.load(svm)
    torch.save((coefficients[4:], vectors[4:]), tmp_path / svm.name)
    with pytest.raises(InputError, match="does not hold the published weights"):
        verify("brisque", [tmp_path / svm.name])


@pytest.mark.parametrize("rows", [(16, 4), (2, 2), (40, 30)])
def test_the_low_rank_frechet_distance_is_the_usual_one(rows):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(rows[0], 12)), rng.normal(1, 2, size=(rows[1], 12))
    root = np.sqrt(np.linalg.eigvals(np.cov(a.T) @ np.cov(b.T)).astype(complex)).real.sum()
    expected = np.square(a.mean(axis=0) - b.mean(axis=0)).sum() + np.trace(np.cov(a.T) + np.cov(b.T)) - 2 * root
    assert frechet_distance(torch.tensor(a), torch.tensor(b)) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(BrokenRun, match="two images"):
        frechet_distance(torch.tensor(a), torch.tensor(b[:1]))


def test_fd_dino_is_nothing_for_the_same_pictures_and_grows_for_another_subject(dino_files, face):
    measure, other = build("fd_dino", dino_files, dino_size=56), draw_subject("faces", 1, 64)
    assert measure(face.protect, face.protect[::-1]) == pytest.approx(0, abs=1e-6)
    assert 1 < measure(face.protect, face.reference) < measure(other.protect, face.reference)
