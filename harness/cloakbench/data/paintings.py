"""The drawn `paintings`: an artist fixes the style, and each picture draws a landscape in it."""

import math
from random import Random

from PIL import Image

from cloakbench.data.canvas import Canvas, Colour, Point, mix, vary

# Zenith, horizon, sun, far hills, near hills, foliage.
PALETTES = {
    "summer": ((72, 148, 228), (206, 234, 248), (254, 226, 70), (120, 176, 132), (92, 168, 58), (24, 92, 48)),
    "sunset": ((110, 52, 136), (254, 160, 70), (254, 238, 160), (168, 72, 104), (92, 40, 88), (36, 22, 52)),
    "winter": ((128, 156, 192), (214, 222, 236), (254, 250, 226), (132, 152, 188), (238, 242, 250), (34, 76, 78)),
    "desert": ((60, 172, 190), (250, 228, 180), (252, 116, 48), (190, 100, 62), (234, 182, 100), (70, 116, 58)),
    "night": ((12, 16, 56), (58, 78, 144), (246, 242, 204), (48, 52, 108), (28, 74, 92), (116, 176, 150)),
    "autumn": ((174, 190, 186), (248, 230, 190), (252, 248, 232), (138, 112, 98), (200, 148, 48), (188, 52, 30)),
    "spring": ((244, 176, 204), (254, 238, 226), (252, 204, 76), (158, 146, 208), (150, 212, 156), (216, 76, 136)),
    "stormy": ((58, 66, 78), (176, 186, 172), (232, 88, 60), (76, 100, 108), (112, 128, 68), (26, 44, 40)),
}
TREES = ("pine", "oak", "poplar")
HORIZONS = {"high": 0.42, "low": 0.60}
INK = (24, 20, 26)


class Artist:
    """One subject of `paintings`. `words` names its traits, for captions."""

    def __init__(self, rng: Random) -> None:
        palette, horizon = rng.choice(list(PALETTES)), rng.choice(list(HORIZONS))
        colours = [vary(colour, 16, rng) for colour in PALETTES[palette]]
        self.zenith, self.haze, self.sun, self.far, self.near, self.foliage = colours
        self.horizon = HORIZONS[horizon] + rng.uniform(-0.04, 0.04)
        self.peaked = rng.random() < 0.5
        self.edge: Colour | None = INK if rng.random() < 0.5 else None
        self.tree = rng.choice(TREES)
        hills, edges = "peaked" if self.peaked else "rolling", "outlined" if self.edge else "soft"
        self.words = (palette, hills, edges, self.tree, horizon)

    def picture(self, rng: Random, size: int) -> Image.Image:
        canvas = Canvas(size, self.zenith, self.haze)
        canvas.ellipse(rng.uniform(0.16, 0.84), rng.uniform(0.14, 0.22), 0.095, 0.095, self.sun, self.edge)
        for depth, height in ((0.0, 0.11), (0.5, 0.07), (1.0, 0.03)):
            ridge = self._ridge(rng, self.horizon + depth * (0.82 - self.horizon), height)
            canvas.polygon([*ridge, (1.1, 1.1), (-0.1, 1.1)], mix(self.far, self.near, depth), self.edge)
        self._tree(canvas, rng.uniform(0.2, 0.8), rng.uniform(0.88, 0.93))
        return canvas.finish()

    def _ridge(self, rng: Random, level: float, height: float) -> list[Point]:
        phase, waves = rng.uniform(0, math.tau), rng.uniform(1.7, 2.5) if self.peaked else rng.uniform(0.9, 1.4)
        points = []
        for step in range(-6, 67):
            wave = math.sin(phase + math.tau * waves * step / 60)
            points.append((step / 60, level + height * (0.75 * math.asin(wave) if self.peaked else 0.7 * wave)))
        return points

    def _tree(self, canvas: Canvas, x: float, ground: float) -> None:
        canvas.line([(x, ground), (x, ground - 0.2)], (84, 54, 36), 0.045)
        if self.tree == "pine":
            for y, half in ((ground - 0.09, 0.15), (ground - 0.22, 0.115)):
                canvas.polygon([(x - half, y), (x + half, y), (x, y - 0.25)], self.foliage, self.edge)
        elif self.tree == "oak":
            canvas.ellipse(x, ground - 0.27, 0.165, 0.14, self.foliage, self.edge)
        else:
            canvas.ellipse(x, ground - 0.3, 0.08, 0.22, self.foliage, self.edge)
