import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms

from cloakbench.data.images import largest_change, load_image
from cloakbench.errors import InputError

PICTURE = np.random.default_rng(0).integers(0, 256, (32, 32, 3), dtype=np.uint8)
GREY = PICTURE[..., 0]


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
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    assert largest_change(loaded(tmp_path, Image.fromarray(PICTURE), icc_profile=srgb), PICTURE) == 0
    assert largest_change(loaded(tmp_path, Image.fromarray(PICTURE), icc_profile=swapped), PICTURE[..., ::-1]) <= 1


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
