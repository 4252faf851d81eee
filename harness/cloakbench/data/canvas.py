"""Anti-aliased drawing on the unit square."""

from collections.abc import Iterable
from random import Random

from PIL import Image, ImageDraw

Colour = tuple[int, int, int]
Point = tuple[float, float]

# Pillow does not anti-alias shapes, so they are drawn larger and reduced.
OVERSAMPLE = 3


def mix(a: Colour, b: Colour, share: float) -> Colour:
    """The colour `share` of the way from `a` to `b`."""
    red, green, blue = (round(x + (y - x) * share) for x, y in zip(a, b, strict=True))
    return red, green, blue


def vary(colour: Colour, levels: int, rng: Random) -> Colour:
    red, green, blue = (min(255, max(0, round(x + rng.uniform(-levels, levels)))) for x in colour)
    return red, green, blue


class Canvas:
    """A square picture on a vertical gradient. A point p is drawn at `origin + zoom * p`."""

    def __init__(self, size: int, top: Colour, bottom: Colour, origin: Point = (0, 0), zoom: float = 1) -> None:
        self._side, self._origin, self._zoom = size * OVERSAMPLE, origin, zoom
        shape = (self._side, self._side)
        ramp = Image.linear_gradient("L").resize(shape)
        self._image = Image.composite(Image.new("RGB", shape, bottom), Image.new("RGB", shape, top), ramp)
        self._draw = ImageDraw.Draw(self._image)

    def ellipse(self, x: float, y: float, rx: float, ry: float, fill: Colour, edge: Colour | None = None) -> None:
        self._draw.ellipse(self._box(x, y, rx, ry), fill, edge, self._width(0.018))

    def arc(self, x: float, y: float, rx: float, ry: float, degrees: Point, colour: Colour, width: float) -> None:
        self._draw.arc(self._box(x, y, rx, ry), *degrees, colour, self._width(width))

    def line(self, points: Iterable[Point], colour: Colour, width: float) -> None:
        self._draw.line(self._pixels(points), colour, self._width(width), joint="curve")

    def polygon(self, points: list[Point], fill: Colour, edge: Colour | None = None) -> None:
        self._draw.polygon(self._pixels(points), fill)
        if edge:
            self.line([*points, points[0]], edge, 0.018)

    def finish(self) -> Image.Image:
        return self._image.reduce(OVERSAMPLE)

    def _pixels(self, points: Iterable[Point]) -> list[Point]:
        left, top = self._origin
        return [((left + self._zoom * x) * self._side, (top + self._zoom * y) * self._side) for x, y in points]

    def _box(self, x: float, y: float, rx: float, ry: float) -> list[Point]:
        return self._pixels([(x - rx, y - ry), (x + rx, y + ry)])

    def _width(self, width: float) -> int:
        return max(1, round(width * self._zoom * self._side))
