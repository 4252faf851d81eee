"""The pattern that Mist and PhotoGuard pull images towards.

Mist's own target is GPL-licensed lettering. This one has its proportions: hard-edged white blocks on black, about a
quarter white, in a tile that repeats 3 times across and 8 times down. Equal strength has not been measured.
"""

import numpy as np

from cloakbench.data.images import Pixels

# In pixels of a 512 px image. Each strip is its rows, and the columns of its blocks.
TILE_WIDTH, TILE_HEIGHT = 512 / 3, 64
STRIPS = (
    ((11, 30), ((4, 16), (28, 40), (52, 68), (79, 91), (103, 119), (131, 143), (155, 165))),
    ((41, 57), ((8, 20), (32, 44), (56, 68), (80, 100), (112, 124), (136, 148))),
)


def draw_target(size: int, zoom: float) -> Pixels:
    """The pattern at `size` × `size`, with its blocks `zoom` times as large relative to the image."""
    position = (np.arange(size) + 0.5) * 512 / (size * zoom)
    x, y = position[None, :] % TILE_WIDTH, position[:, None] % TILE_HEIGHT
    white = np.zeros((size, size), dtype=bool)
    for (top, bottom), blocks in STRIPS:
        for left, right in blocks:
            white |= (top <= y) & (y < bottom) & (left <= x) & (x < right)
    return np.repeat(white[..., None], 3, axis=2).astype(np.uint8) * np.uint8(255)
