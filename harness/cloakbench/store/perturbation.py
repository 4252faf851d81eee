"""A fixed sample of a perturbation's values. They reveal faults that every summary metric misses."""

import zlib
from base64 import b64decode, b64encode

import numpy as np

from cloakbench.data.images import Pixels

VALUES = 4096


def sample_perturbation(protected: Pixels, originals: Pixels) -> str:
    # Multiples of the golden ratio, in integers: any first part of them is spread evenly over the images.
    positions = (np.arange(VALUES, dtype=np.uint64) * 0x9E3779B9 % 2**32 * originals.size) >> 32
    return _pack((protected.ravel()[positions] - originals.ravel()[positions]).tobytes())  # modulo 256


def shortened(sample: str, values: int) -> str:
    return _pack(unpack(sample)[:values])


def share_differing(old: list[str], new: list[str]) -> float:
    """Over several subjects' samples, as far as both of a pair go."""
    pairs = (pair for a, b in zip(old, new, strict=True) for pair in zip(unpack(a), unpack(b), strict=False))
    return float(np.mean([a != b for a, b in pairs]))


def unpack(sample: str) -> bytes:
    return zlib.decompressobj().decompress(b64decode(sample), VALUES)


def _pack(values: bytes) -> str:
    return b64encode(zlib.compress(values)).decode()
