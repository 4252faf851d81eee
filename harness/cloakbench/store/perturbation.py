"""A fixed sample of a perturbation's values. They reveal faults that every summary metric misses."""

import zlib
from base64 import b64decode, b64encode

import numpy as np

from cloakbench.data.images import Pixels
from cloakbench.data.subject import PER_ROLE

VALUES = 4096


# Where they lie in a subject's images, in 2³²ths. Any first part of the golden ratio's multiples is spread evenly.
PLACES = np.arange(VALUES, dtype=np.uint64) * 0x9E3779B9 % 2**32


def sample_perturbation(protected: Pixels, originals: Pixels) -> str:
    positions = PLACES * originals.size >> 32
    return _pack((protected.ravel()[positions] - originals.ravel()[positions]).tobytes())  # modulo 256


def shortened(sample: str, values: int) -> str:
    return _pack(unpack(sample)[:values])


def shares_differing(old: list[str], new: list[str]) -> list[float]:
    """By image, over several subjects' samples, as far as both of a pair go."""
    shares = []
    for pair in zip(old, new, strict=True):
        differs = np.array([a != b for a, b in zip(*map(unpack, pair), strict=False)])
        image = PLACES[: len(differs)] * PER_ROLE >> 32
        shares += [float(differs[image == index].mean()) for index in range(PER_ROLE)]
    return shares


def unpack(sample: str) -> bytes:
    return zlib.decompressobj().decompress(b64decode(sample), VALUES)


def _pack(values: bytes) -> str:
    return b64encode(zlib.compress(values)).decode()
