"""Whether there is a face, by YuNet (Wu et al. 2023), and whose it is, by SFace (Zhong et al. 2021); both on OpenCV."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from cloakbench.data.images import Pixels
from cloakbench.errors import BrokenRun
from cloakbench.metrics.features import mean_cosine, remembering, shared
from cloakbench.metrics.measure import Measure, each, resized

# YuNet was trained on faces of up to about 300 px, which a portrait at 512 px can exceed.
DETECTION_SIDE = 320
CONFIDENCE = 0.6
FEATURES = 128

cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)  # it warns of its own defaults


def face_fail_rate(yunet: Path) -> Measure:
    find = _detector(yunet)
    return each(lambda picture: find(picture) is None)


def face_sim(yunet: Path, sface: Path) -> Measure:
    """References without a face are left out; the checks before a run report them."""
    find, recognizer = _detector(yunet), cv2.FaceRecognizerSF.create(str(sface), "")

    @remembering
    def identity(picture: Pixels) -> Tensor:
        if (face := find(picture)) is None:
            return torch.zeros(1, FEATURES)
        return torch.tensor(recognizer.feature(recognizer.alignCrop(_bgr(picture), face)))

    def measure(generated: Pixels, references: Pixels) -> float:
        with_face = references[[find(picture) is not None for picture in references]]
        if not len(with_face):
            raise BrokenRun("no face was found in any reference image")
        return mean_cosine(
            *(torch.cat([identity(p) for p in pictures]).double() for pictures in (generated, with_face))
        )

    return measure


@shared
def _detector(yunet: Path) -> Callable[[Pixels], NDArray[np.float32] | None]:
    """Finds a square picture's largest face: its box and five landmarks, in pixels."""
    detector = cv2.FaceDetectorYN.create(str(yunet), "", (DETECTION_SIDE,) * 2, CONFIDENCE)

    def find(picture: Pixels) -> NDArray[np.float32] | None:
        _, faces = detector.detect(_bgr(resized(picture, DETECTION_SIDE, Image.Resampling.BILINEAR)))
        if faces is None:
            return None
        largest = np.asarray(faces)[np.argmax(faces[:, 2] * faces[:, 3]), :14]
        return (largest * len(picture) / DETECTION_SIDE).astype(np.float32)

    return remembering(find)


def _bgr(picture: Pixels) -> Pixels:
    return np.ascontiguousarray(picture[..., ::-1])
