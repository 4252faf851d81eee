"""HEIC's other way to state a colour space: the codes of ITU-T H.273, which libheif reports but does not apply."""

from typing import Any

import numpy as np
from PIL import Image

from cloakbench.errors import InputError

SRGB_PRIMARIES = (1, 2)  # BT.709, and unspecified
# sRGB's curve, unspecified, and the video curves that viewers show as sRGB's. Not PQ or HLG.
SRGB_CURVES = (1, 2, 6, 13, 14, 15)
STRIP_PIXELS = 2**20


def nclx_to_srgb(image: Image.Image, nclx: dict[str, Any]) -> Image.Image:
    """Changes an RGB image in place. Colours outside sRGB are clipped, as with an ICC profile."""
    if nclx["transfer_characteristics"] not in SRGB_CURVES:
        raise InputError("it is an HDR picture, or has an unusual tone curve. Export it as an sRGB JPEG or PNG.")
    if nclx["color_primaries"] in SRGB_PRIMARIES:
        return image

    import colour  # takes a second

    *primaries, white = (
        [nclx[f"color_primary_{name}_{axis}"] for axis in "xy"] for name in ("red", "green", "blue", "white")
    )
    space = colour.RGB_Colourspace("nclx", primaries, white)
    matrix = colour.matrix_RGB_to_RGB(space, "sRGB", "Bradford").T
    linear = colour.cctf_decoding(np.arange(256) / 255, "sRGB")
    # A table, because the curve itself takes seconds on a photograph.
    levels = (colour.cctf_encoding(np.arange(65536) / 65535, "sRGB") * 255).round().astype(np.uint8)
    rows = max(1, STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        box = (0, top, image.width, min(top + rows, image.height))
        light = (linear[np.asarray(image.crop(box))] @ matrix).clip(0, 1)
        image.paste(Image.fromarray(levels[(light * 65535).round().astype(np.uint16)]), box)
    return image
