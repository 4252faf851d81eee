"""The one image loader, and 8-bit pictures in general."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from cloakbench.data.nclx import nclx_to_srgb
from cloakbench.errors import InputError, first_line

Pixels = NDArray[np.uint8]  # height × width × RGB, or a stack of them

# Pillow tells formats apart by content. Its others are not pictures, or run outside programs.
FORMATS = ("AVIF", "BMP", "GIF", "HEIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
READABLE = "JPEG, PNG, WebP, AVIF, HEIC, TIFF and BMP are read."
MOST_PIXELS = 500_000_000

# libheif turns a picture upright itself, and the plugin resets the EXIF tag to match.
register_heif_opener()
# Pillow's own limit is below a 200-megapixel phone's pictures.
Image.MAX_IMAGE_PIXELS = MOST_PIXELS


@contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            image = Image.open(file, formats=FORMATS)
        with image:
            yield image
    except Exception as error:  # a damaged file can raise nearly anything
        raise InputError(f"Cannot read {file}: {_explained(error, file)}") from None


def _explained(error: Exception, file: Path) -> str:
    match error:
        case InputError():
            return str(error)
        case Image.DecompressionBombWarning() | Image.DecompressionBombError():
            return f"it has more than {MOST_PIXELS // 10**6} million pixels. Save a smaller copy."
        case MemoryError():
            return "there is not enough memory for it. Save a smaller copy."
        case FileNotFoundError() if file.is_symlink():
            return f"it is a link to {file.readlink()}, which does not exist. Repair or remove the link."
        case PermissionError():
            return "permission is denied. Make it readable, or remove it."
        case UnidentifiedImageError() if not file.stat().st_size:
            return "it is empty. Copy or download it again, or remove it."
        case UnidentifiedImageError():
            return f"it is damaged, or not an image in a known format. Replace or remove it; {READABLE}"
    return f"it seems damaged ({first_line(error)}). Replace or remove it."


def check_image(file: Path) -> None:
    """Refuse a file that is plainly no picture, without decoding it."""
    with _opened(file) as image:
        image.verify()


def shorter_side(file: Path) -> int:
    """From the file's header alone."""
    with _opened(file) as image:
        return min(image.size)


def load_image(file: Path, size: int) -> Pixels:
    """`fitted(read_image(file), size)`, without converting the colours of what is cropped away."""
    with _opened(file) as opened:
        _turn_upright(opened)
        # A 32-bit picture's white depends on all of its values.
        image = _square(_to_8_bit(opened) if opened.mode in ("I", "F") else opened)
        if image is not opened:
            opened.close()  # frees its pixels
        return fitted(_to_rgb(image), size)


def read_image(file: Path) -> Image.Image:
    """Upright, and in sRGB."""
    with _opened(file) as opened:
        _turn_upright(opened)
        return _to_rgb(opened)


def fitted(image: Image.Image, size: int) -> Pixels:
    """Centre-cropped, and resized to `size` × `size`."""
    return np.asarray(_square(image).resize((size, size), Image.Resampling.LANCZOS))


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


def _turn_upright(image: Image.Image) -> None:
    image.load()
    exif = image.getexif()
    # Pillow writes the other tags back, and fails on one that a camera gave the wrong type.
    for tag in set(exif) - {ExifTags.Base.Orientation}:
        del exif[tag]
    ImageOps.exif_transpose(image, in_place=True)


def _square(image: Image.Image) -> Image.Image:
    side = min(image.size)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    return image if image.width == image.height else image.crop((left, top, left + side, top + side))


def _to_rgb(image: Image.Image) -> Image.Image:
    profile, nclx = image.info.get("icc_profile"), image.info.get("nclx_profile")
    if image.mode.startswith(("I", "F")):
        image = _to_8_bit(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("L", "LA") else "RGBA")
        image, alpha = image.convert(image.mode[:-1]), image.getchannel("A")
    if image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("RGB")
    if profile:
        source = ImageCms.ImageCmsProfile(BytesIO(profile))
        # Converters often leave a profile behind that belongs to the picture's former colour space.
        if source.profile.xcolor_space.strip() == {"L": "GRAY"}.get(image.mode, image.mode):
            image = ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    if image.mode != "RGB":  # converting to the same mode would copy it
        image = image.convert("RGB")
    if nclx and not profile:
        image = nclx_to_srgb(image, nclx)
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image


def _to_8_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit picture white."""
    values = np.asarray(image, dtype=np.float32)
    # The 32-bit modes have no fixed white: take the smallest usual one that holds the picture.
    for white in {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,)):
        if values.min() >= 0 and values.max() <= white:
            grey = Image.fromarray((values * (255 / white)).round().astype(np.uint8))
            grey.info["icc_profile"] = image.info.get("icc_profile")
            return grey
    raise InputError("its values are outside the range of a 16-bit picture. Export it with 8 or 16 bits.")
