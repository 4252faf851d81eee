import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from cloakbench.data import nclx
from cloakbench.data.images import fitted, largest_change, load_image, read_image
from cloakbench.errors import InputError

PICTURE = np.random.default_rng(0).integers(0, 256, (32, 32, 3), dtype=np.uint8)
GREY = PICTURE[..., 0]
SMOOTH = np.asarray(Image.fromarray(PICTURE[:3, :3]).resize((32, 32), Image.Resampling.BICUBIC))
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
SWAPPED = SRGB.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
LOSSLESS_HEIC = {"quality": -1, "chroma": 444}


def loaded(tmp_path, image, name="a.png", **options):
    image.save(tmp_path / name, **options)
    return load_image(tmp_path / name, 32)


@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (1, PICTURE),
        (2, PICTURE[:, ::-1]),
        (3, PICTURE[::-1, ::-1]),
        (4, PICTURE[::-1]),
        (5, PICTURE.transpose(1, 0, 2)),
        (6, np.rot90(PICTURE)),
        (7, PICTURE[::-1, ::-1].transpose(1, 0, 2)),
        (8, np.rot90(PICTURE, -1)),
    ],
)
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_exif_orientation_is_applied(tmp_path, orientation, stored, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    assert np.array_equal(loaded(tmp_path, Image.fromarray(stored), name, exif=exif), PICTURE)


@pytest.mark.parametrize(
    ("values", "name"),
    [
        (GREY, "a.png"),
        (GREY.astype(np.uint16) * 257, "a.png"),
        (GREY.astype(np.uint16) * 257, "a.pgm"),
        ((GREY.astype(np.uint16) * 257).astype(">u2"), "a.tif"),
        (GREY.astype(np.int32) * 257, "a.tif"),
        (GREY.astype(np.int32), "a.tif"),
        (GREY.astype(np.float32) / 255, "a.tif"),
        (GREY.astype(np.float32), "a.tif"),
    ],
)
def test_every_depth_of_grey_gives_the_same_picture(tmp_path, values, name):
    assert np.array_equal(loaded(tmp_path, Image.fromarray(values), name), np.dstack([GREY] * 3))


@pytest.mark.parametrize(("mode", "error"), [("RGBA", 0), ("CMYK", 0), ("YCbCr", 3), ("LAB", 12), ("P", 0)])
def test_colour_modes(tmp_path, mode, error):
    picture = PICTURE // 64 * 51 + 51
    image = Image.fromarray(picture).convert(mode)
    assert largest_change(loaded(tmp_path, image, "a.tif", compression="tiff_lzw"), picture) <= error


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "L"])
def test_what_is_transparent_is_white(tmp_path, mode):
    options = {"transparency": 0} if mode in ("P", "L") else {}
    assert (loaded(tmp_path, Image.new(mode, (32, 32), 0), **options) == 255).all()


def test_a_colour_profile_is_converted_to_srgb(tmp_path):
    assert largest_change(loaded(tmp_path, Image.fromarray(PICTURE), icc_profile=SRGB), PICTURE) == 0
    assert largest_change(loaded(tmp_path, Image.fromarray(PICTURE), icc_profile=SWAPPED), PICTURE[..., ::-1]) <= 1
    heic = loaded(tmp_path, Image.fromarray(SMOOTH), "a.heic", icc_profile=SWAPPED, **LOSSLESS_HEIC)
    assert largest_change(heic, SMOOTH[..., ::-1]) <= 3


@given(st.integers(0, 40), st.booleans())
def test_the_centre_is_kept_exactly(tmp_path_factory, margin, wide):
    sides = (margin // 2, margin - margin // 2)
    padded = np.pad(PICTURE, [(0, 0), sides, (0, 0)] if wide else [sides, (0, 0), (0, 0)])
    assert np.array_equal(loaded(tmp_path_factory.mktemp("crop"), Image.fromarray(padded)), PICTURE)


def test_a_wrong_extension_does_not_matter(tmp_path):
    assert np.array_equal(loaded(tmp_path, Image.fromarray(PICTURE), "a.JPG", format="PNG"), PICTURE)


@pytest.mark.parametrize("kept", [0, 20, 900])
def test_a_truncated_file_is_refused_by_name(tmp_path, kept):
    file = tmp_path / "cut.jpg"
    Image.fromarray(PICTURE).save(file)
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"Cannot read .*cut\.jpg"):
        load_image(file, 32)


@pytest.mark.parametrize("orientation", [1, 2, 6, 8])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.jpg", {"quality": 100, "subsampling": 0}),
        ("a.jpg", {"quality": 100, "subsampling": 0, "format": "MPO", "append_images": [Image.new("RGB", (8, 8))]}),
        ("a.webp", {"lossless": True}),
        ("a.avif", {"quality": 100, "subsampling": "4:4:4"}),
        ("a.HEIC", LOSSLESS_HEIC),
        ("a.jpg", LOSSLESS_HEIC | {"format": "HEIF"}),
    ],
)
def test_what_phones_save_is_turned_upright_once(tmp_path, name, options, orientation):
    wide = np.pad(SMOOTH, [(0, 0), (7, 8), (0, 0)], "edge")
    stored = {1: wide, 2: wide[:, ::-1], 6: np.rot90(wide), 8: np.rot90(wide, -1)}[orientation]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    options = options | {"exif": exif.tobytes(), "save_all": "append_images" in options}
    assert largest_change(loaded(tmp_path, Image.fromarray(stored), name, **options), SMOOTH) <= 4


def test_a_cameras_malformed_tag_does_not_matter(tmp_path):
    turned, resolution_as_text = struct.pack("<HHII", 274, 3, 1, 6), struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + turned + resolution_as_text + bytes(4)
    assert np.array_equal(loaded(tmp_path, Image.fromarray(np.rot90(PICTURE)), exif=exif), PICTURE)
    assert np.array_equal(read_image(tmp_path / "a.png"), PICTURE)


def test_bmp(tmp_path):
    assert np.array_equal(loaded(tmp_path, Image.fromarray(PICTURE), "a.BMP"), PICTURE)


def test_a_10_bit_heic(tmp_path):
    deep = pillow_heif.from_bytes("RGB;16", (32, 32), (SMOOTH.astype(np.uint16) * 257).tobytes())
    deep.save(tmp_path / "a.heic", **LOSSLESS_HEIC)
    assert pillow_heif.open_heif(tmp_path / "a.heic").info["bit_depth"] == 10
    assert largest_change(load_image(tmp_path / "a.heic", 32), SMOOTH) <= 2


def test_display_p3_stated_by_its_codes_is_converted(tmp_path, monkeypatch):
    monkeypatch.setattr(nclx, "STRIP_PIXELS", 5 * 32)
    red = Image.new("RGB", (32, 32), (234, 51, 35))  # sRGB's purest, in Display P3
    image = loaded(tmp_path, red, "a.heic", color_primaries=12, transfer_characteristics=13, **LOSSLESS_HEIC)
    assert largest_change(image, np.uint8([255, 0, 0])) <= 3


@pytest.mark.parametrize("curve", [16, 18])
def test_hdr_is_not_read_as_a_dull_picture(tmp_path, curve):
    with pytest.raises(InputError, match=r"a\.heic: it is an HDR picture.*Export"):
        loaded(tmp_path, Image.fromarray(SMOOTH), "a.heic", color_primaries=9, transfer_characteristics=curve)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "CMYK", "1", "I;16", "I", "F"])
def test_cropping_first_changes_no_pixel(tmp_path, mode):
    values = np.random.default_rng(0).integers(0, 256, (20, 45, 4), dtype=np.uint8)
    image = Image.fromarray(values[..., 0] if mode[0] in "IF" else values).convert(mode)
    if mode in ("I", "F"):
        image.putpixel((0, 0), 1000)
    image.save(tmp_path / "a.tif", icc_profile=SWAPPED)
    assert np.array_equal(load_image(tmp_path / "a.tif", 32), fitted(read_image(tmp_path / "a.tif"), 32))


@pytest.mark.parametrize("suffix", [".png", ".webp", ".avif", ".heic", ".tif", ".bmp"])
@pytest.mark.parametrize(("share", "cause"), [(0, "empty"), (0.8, "damaged")])
def test_no_format_gives_half_a_picture(tmp_path, suffix, share, cause):
    Image.fromarray(PICTURE).save(file := tmp_path / f"cut{suffix}")
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    with pytest.raises(InputError, match=rf"cut\{suffix}: .*{cause}"):
        load_image(file, 32)


def black_png(file, width, height):
    """Written row by row, so that the test itself needs no memory."""
    packer = zlib.compressobj(1)
    rows = b"".join(packer.compress(bytes(1 + (width + 7) // 8)) for _ in range(height)) + packer.flush()
    with file.open("wb") as stream:
        stream.write(b"\x89PNG\r\n\x1a\n")
        for kind, data in ((b"IHDR", struct.pack(">II5B", width, height, 1, 0, 0, 0, 0)), (b"IDAT", rows)):
            PngImagePlugin.putchunk(stream, kind, data)
    return file


CAPPED = """
import resource, sys
from pathlib import Path
from cloakbench.data.images import load_image

taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (taken + int(sys.argv[2]) * 2**20,) * 2)
print(load_image(Path(sys.argv[1]), 32).shape)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
@pytest.mark.parametrize(
    ("width", "height", "megabytes", "last_line"),
    [
        (100_000, 2_500, 350, "(32, 32, 3)"),  # the whole panorama in RGB would take 1000 MB
        (100_000, 2_500, 50, "not enough memory for it. Save a smaller copy."),
        (25_000, 20_001, 50, "more than 500 million pixels. Save a smaller copy."),
        (40_000, 40_000, 50, "more than 500 million pixels. Save a smaller copy."),
    ],
)
def test_huge_pictures_under_a_cap_on_memory(tmp_path, width, height, megabytes, last_line):
    command = [sys.executable, "-c", CAPPED, black_png(tmp_path / "a.png", width, height), str(megabytes)]
    printed = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=30).stdout
    assert printed.strip().endswith(last_line)
    assert "Warning:" not in printed
