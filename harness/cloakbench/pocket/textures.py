"""Drawn textures with the statistics of photographs, so that the VAE does not turn photographs into cartoons."""

import math
from random import Random

import numpy as np
from PIL import Image, ImageFilter

from cloakbench.data.canvas import Canvas, Colour, vary


def texture(rng: Random, size: int) -> Image.Image:
    """Overlapping shapes of power-law sizes (the "dead leaves" model) under 1/f shading."""
    tint, spread = vary((128, 128, 128), 60, rng), rng.choice((8, 24, 64))

    def colour() -> Colour:
        light = rng.uniform(-125, 125)
        return vary((round(tint[0] + light), round(tint[1] + light), round(tint[2] + light)), spread, rng)

    canvas = Canvas(size, colour(), colour())
    for _ in range(rng.choice((4, 16, 48, 120))):
        x, y, radius = rng.random(), rng.random(), min(0.5, 0.035 / (1 - rng.random()) ** 0.7)
        if rng.random() < 0.5:
            canvas.ellipse(x, y, radius, radius * rng.uniform(0.3, 1.5), colour())
        else:
            canvas.polygon([(rng.gauss(x, radius), rng.gauss(y, radius)) for _ in range(3)], colour())
    shapes = np.asarray(canvas.finish().filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.2))))

    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size)).clip(min=1 / size)
    white = np.random.default_rng(rng.getrandbits(64)).normal(size=(4, size, size))
    pink = np.fft.irfft2(np.fft.rfft2(white) / frequency ** rng.uniform(1, 1.8))
    shading = (pink[0] + 0.35 * pink[1:]).transpose(1, 2, 0) / pink.std()
    return Image.fromarray((shapes + math.exp(rng.uniform(1, 3.3)) * shading).round().clip(0, 255).astype(np.uint8))
