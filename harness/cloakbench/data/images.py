"""The one image loader, and 8-bit pictures in general."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from cloakbench.errors import InputError, first_line

Pixels = NDArray[np.uint8]  # height × width × RGB, or a stack of them

# Pillow tells formats apart by content. Its others are not pictures, or run outside programs.
FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
ADVICE = "Replace or remove it; JPEG, PNG, WebP, AVIF, TIFF and BMP are read."


@contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(file, formats=FORMATS) as image:
            yield image
    except UnidentifiedImageError:
        raise InputError(f"Cannot read {file}: it is not an image in a known format. {ADVICE}") from None
    except Exception as error:  # a damaged file can raise nearly anything
        raise InputError(f"Cannot read {file}: {first_line(error)}. {ADVICE}") from None


def check_image(file: Path) -> None:
    """Refuse a file that is plainly no picture, without decoding it."""
    with _opened(file) as image:
        image.verify()


def shorter_side(file: Path) -> int:
    """From the file's header alone."""
    with _opened(file) as image:
        return min(image.size)


def load_image(file: Path, size: int) -> Pixels:
    return fitted(read_image(file), size)


def read_image(file: Path) -> Image.Image:
    """Upright, and in sRGB."""
    with _opened(file) as opened:
        return _to_rgb(ImageOps.exif_transpose(opened))


def fitted(image: Image.Image, size: int) -> Pixels:
    """Centre-cropped, and resized to `size` × `size`."""
    side = min(image.size)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    return np.asarray(image.crop((left, top, left + side, top + side)).resize((size, size), Image.Resampling.LANCZOS))


def png_bytes(image: Pixels) -> bytes:
    """Lossless, and without any metadata."""
    buffer = BytesIO()
    Image.fromarray(image).save(buffer, "PNG")
    return buffer.getvalue()


def through_jpeg(image: Pixels, quality: int = 75) -> Pixels:
    """As if saved and read again. The default is Pillow's."""
    buffer = BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


def largest_change(images: Pixels, originals: Pixels) -> int:
    """In levels."""
    return int(np.abs(images.astype(np.int16) - originals).max())


def _to_rgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _to_8_bit(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("L", "LA") else "RGBA")
        image, alpha = image.convert(image.mode[:-1]), image.getchannel("A")
    if image.mode not in ("L", "CMYK"):
        image = image.convert("RGB")
    if profile:
        source = ImageCms.ImageCmsProfile(BytesIO(profile))
        # Converters often leave a profile behind that belongs to the picture's former colour space.
        if source.profile.xcolor_space.strip() == {"L": "GRAY"}.get(image.mode, image.mode):
            image = ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image


def _to_8_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit picture white."""
    values = np.asarray(image, dtype=np.float32)
    # The 32-bit modes have no fixed white: take the smallest usual one that holds the picture.
    for white in {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,)):
        if values.min() >= 0 and values.max() <= white:
            return Image.fromarray((values * (255 / white)).round().astype(np.uint8))
    raise ValueError("its values are outside the range of a 16-bit picture")
