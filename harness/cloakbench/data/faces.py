"""The drawn `faces`: a person fixes the looks, and each picture draws the pose and background."""

import math
from random import Random

from PIL import Image

from cloakbench.data.canvas import Canvas, Colour, Point, mix, vary

SKINS = {
    "pale": (250, 226, 208),
    "fair": (240, 196, 160),
    "tan": (212, 156, 108),
    "brown": (164, 108, 68),
    "dark": (112, 72, 48),
}
HAIRS = {
    "raven": (32, 28, 34),
    "brunette": (98, 58, 32),
    "blond": (234, 198, 92),
    "ginger": (204, 92, 32),
    "silver": (196, 198, 206),
    "indigo": (62, 66, 168),
    "rose": (226, 104, 156),
}
SHIRTS = {
    "red": (204, 48, 52),
    "orange": (240, 140, 40),
    "yellow": (238, 212, 60),
    "green": (52, 150, 78),
    "teal": (36, 160, 168),
    "blue": (48, 92, 200),
    "purple": (132, 66, 176),
    "black": (44, 44, 52),
}
# Half-width, half-height and the exponent of the superellipse.
SHAPES = {"round": (0.25, 0.255, 2.0), "oval": (0.205, 0.28, 2.0), "square": (0.23, 0.255, 3.2)}
HAIRCUTS = ("short", "long", "curly", "bun", "spiky", "bob")
IRISES = ((70, 44, 26), (44, 104, 184), (48, 128, 72), (30, 30, 34))
INK = (28, 24, 30)
WHITE = (250, 250, 250)


class Person:
    """One subject of `faces`. `words` names its traits, for captions."""

    def __init__(self, rng: Random) -> None:
        skin, hair, shirt, shape = (rng.choice(list(options)) for options in (SKINS, HAIRS, SHIRTS, SHAPES))
        self.skin = vary(SKINS[skin], 6, rng)
        self.hair = vary(HAIRS[hair], 12, rng)
        self.shirt = vary(SHIRTS[shirt], 14, rng)
        self.width, self.height, self.squareness = SHAPES[shape]
        self.haircut = rng.choice(HAIRCUTS)
        self.iris = rng.choice(IRISES)
        self.eye_gap = self.width * rng.uniform(0.40, 0.48)
        self.eye_size = rng.uniform(0.040, 0.054)
        self.glasses = rng.random() < 0.4
        self.beard = rng.random() < 0.3
        eyewear, chin = "bespectacled" if self.glasses else "unspectacled", "bearded" if self.beard else "shaven"
        self.words = (skin, hair, self.haircut, shape, eyewear, chin, shirt)

    def picture(self, rng: Random, size: int) -> Image.Image:
        wall = vary((186, 196, 200), 44, rng)
        centre = (0.5 + rng.uniform(-0.05, 0.05), 0.48 + rng.uniform(-0.03, 0.03))
        canvas = Canvas(size, wall, mix(wall, INK, 0.18), centre, rng.uniform(0.95, 1.12))
        self._hair_behind(canvas)
        canvas.ellipse(0, 0.62, 0.42, 0.31, self.shirt)
        canvas.ellipse(0, 0.27, 0.085, 0.12, mix(self.skin, INK, 0.14))
        for side in (-1, 1):
            canvas.ellipse(side * self.width, 0.02, 0.035, 0.05, mix(self.skin, INK, 0.08))
        canvas.polygon(self._outline(0, 360), self.skin)
        if self.beard:
            canvas.polygon([*self._outline(12, 168, 1.06), (-0.1, 0.115), (0, 0.095), (0.1, 0.115)], self.hair)
        self._hair_in_front(canvas)
        self._eyes(canvas, gaze=rng.uniform(-0.018, 0.018))
        canvas.ellipse(0, 0.065, 0.026, 0.02, mix(self.skin, INK, 0.22))
        smile = rng.uniform(0.0, 0.05)
        mouth = [(0.08 * x / 4, 0.14 + smile * (1 - (x / 4) ** 2)) for x in range(-4, 5)]
        canvas.line(mouth, (168, 44, 56), 0.026)
        return canvas.finish()

    def _outline(self, start: int, stop: int, scale: float = 1) -> list[Point]:
        """The head's edge between two angles, clockwise from the right ear."""
        points = []
        for degrees in range(start, stop + 1, 6):
            x, y = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
            radius = scale / (abs(x) ** self.squareness + abs(y) ** self.squareness) ** (1 / self.squareness)
            points.append((self.width * radius * x, self.height * radius * y))
        return points

    def _hair_behind(self, canvas: Canvas) -> None:
        if self.haircut in ("long", "bob"):
            x, y = self.width * 1.32, 0.46 if self.haircut == "long" else 0.19
            canvas.polygon([*self._outline(180, 360, 1.25), (x, y), (-x, y)], self.hair)
        elif self.haircut == "curly":
            for x, y in self._outline(168, 372, 1.1)[::4]:
                canvas.ellipse(x, y, 0.095, 0.095, self.hair)
        elif self.haircut == "bun":
            canvas.ellipse(0, -self.height - 0.075, 0.105, 0.09, self.hair)
        elif self.haircut == "spiky":
            roots, tips = self._outline(198, 342, 1.05)[::2], self._outline(198, 342, 1.5)[::2]
            canvas.polygon([(tips if i % 2 else roots)[i] for i in range(len(roots))], self.hair)

    def _hair_in_front(self, canvas: Canvas) -> None:
        parting = {"short": (0.1, -0.18), "long": (0.0, -0.21), "bob": (0.0, -0.115)}.get(self.haircut, (0.0, -0.17))
        temple = self.width * 0.78
        canvas.polygon([*self._outline(186, 354, 1.1), (temple, -0.115), parting, (-temple, -0.115)], self.hair)

    def _eyes(self, canvas: Canvas, gaze: float) -> None:
        brow: Colour = mix(self.hair, INK, 0.45)
        for x in (-self.eye_gap, self.eye_gap):
            canvas.ellipse(x, -0.02, self.eye_size, self.eye_size * 0.8, WHITE)
            canvas.ellipse(x + gaze, -0.02, 0.026, 0.028, self.iris)
            if self.glasses:
                canvas.arc(x, -0.02, 0.084, 0.076, (0, 360), INK, 0.02)
            else:
                canvas.line([(x - 0.045, -0.085), (x + 0.045, -0.085)], brow, 0.018)
        if self.glasses:
            canvas.line([(0.08 - self.eye_gap, -0.03), (self.eye_gap - 0.08, -0.03)], INK, 0.02)
