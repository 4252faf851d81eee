"""On YuNet's real weights, and a stand-in for SFace with its input and output."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import skimage.transform
import torch
from PIL import Image

from cloakbench.errors import BrokenRun, InputError
from cloakbench.metrics.build import build
from cloakbench.metrics.weights import WEIGHTS
from cloakbench.stages.preflight import preflight

# ArcFace's places for the eyes, the nose and the corners of the mouth in a 112 px crop, which SFace shares.
TEMPLATE = [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    layers = torch.nn.AvgPool2d(8), torch.nn.Flatten(), torch.nn.Linear(3 * 14 * 14, 128)
    with torch.no_grad():
        layers[-1].bias.copy_(-layers[-1].weight.sum(dim=1) * 128)  # so that grey is 0
    return torch.nn.Sequential(*layers).eval().requires_grad_(False)


@pytest.fixture(scope="module")
def sface(network, folder):
    with pytest.warns(DeprecationWarning):  # noqa: PT030
        torch.onnx.export(network, torch.zeros(1, 3, 112, 112), file := folder / WEIGHTS["sface"].name, dynamo=False)
    return file


@pytest.fixture(scope="module")
def portraits(pictures):
    """One person: whole, loosely cropped, filling the frame, and mirrored."""
    whole = Image.fromarray(pictures[0])
    crops = [whole.resize((512, 512), box=box) for box in ((0, 0, 512, 512), (125, 20, 325, 220), (165, 60, 285, 180))]
    return np.stack([*crops, np.asarray(crops[1])[:, ::-1]])


def test_faces_of_every_size_are_found_and_nothing_else(yunet, portraits, pictures):
    measure = build("face_fail_rate", [yunet])
    noise = np.random.default_rng(0).integers(0, 256, (1, 512, 512, 3), dtype=np.uint8)
    assert measure(portraits, None) == 0
    assert measure(np.concatenate([pictures, noise]), None) == 4 / 5


def test_face_sim_is_the_cosine_of_aligned_rgb_crops(yunet, sface, network, portraits):
    def identity(picture):
        """Aligned by scikit-image."""
        small = np.asarray(Image.fromarray(picture).resize((320, 320), Image.Resampling.BILINEAR))
        _, (face,) = cv2.FaceDetectorYN.create(str(yunet), "", (320, 320), 0.8).detect(small[..., ::-1].copy())
        landmarks = face[4:14].reshape(5, 2) * 512 / 320
        to_picture = skimage.transform.estimate_transform("similarity", landmarks, np.array(TEMPLATE)).inverse
        crop = skimage.transform.warp(picture, to_picture, output_shape=(112, 112), preserve_range=True)
        return network(torch.tensor(crop, dtype=torch.float32).permute(2, 0, 1)[None])

    measure = build("face_sim", [yunet, sface])
    assert measure(portraits[:1], portraits[1:2]) > 0.97  # the same face, at another place and size
    mirrored = torch.cosine_similarity(identity(portraits[3]), identity(portraits[1])).item()
    assert mirrored < 0.9
    assert measure(portraits[3:], portraits[1:2]) == pytest.approx(mirrored, abs=0.002)


def test_a_generated_image_without_a_face_has_no_likeness(yunet, sface, portraits, pictures):
    measure = build("face_sim", [yunet, sface])
    assert measure(pictures, portraits[:1]) == pytest.approx(1 / 4)
    assert measure(portraits[:1], pictures) == pytest.approx(1)
    with pytest.raises(BrokenRun, match="no face was found in any reference"):
        measure(portraits, pictures[1:])


def test_references_without_a_face_are_reported_before_a_run(
    yunet, sface, portraits, pictures, settings_from, tmp_path, monkeypatch
):
    monkeypatch.setitem(WEIGHTS, "sface", replace(WEIGHTS["sface"], sha256=""))
    for file in (yunet, sface):
        (tmp_path / file.name).symlink_to(file)
    options = f"--data vggface2={tmp_path}/anna --method noise --metrics face_sim,psnr --set weights={tmp_path}"
    settings = settings_from(f"{options} --set size=256")

    def check(references):
        (tmp_path / "anna").mkdir(exist_ok=True)
        for index, picture in enumerate([*portraits[:, ::-1], *references]):
            Image.fromarray(picture).save(tmp_path / "anna" / f"{index}.png")
        return list(preflight(settings, settings.cells, tmp_path / "store").notes.values())

    assert check(portraits) == []
    assert check(pictures) == ["face_sim leaves out 3 of 4 references, in which no face is found"]
    with pytest.raises(InputError, match=r"any reference image of vggface2/anna\..*--metrics psnr"):
        check(pictures[[1, 2, 3, 1]])
