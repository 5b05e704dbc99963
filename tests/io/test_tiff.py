import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from pcanet.io import BadImageError, read_image

GEOREFERENCED = [(34735, "H", 4, (1, 1, 0, 0), True)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


@pytest.fixture
def rgb_image(rng):
    return rng.integers(0, 256, (40, 48, 3), np.uint8)


@pytest.mark.parametrize(("dtype", "bits"), [("u1", 8), ("u2", 12), ("u2", 16), ("u4", 32)])
def test_min_is_white_at_every_depth(path, dtype, bits):
    try:
        tifffile.imwrite(path, np.eye(4, dtype=dtype), photometric="miniswhite", bitspersample=bits)
    except NotImplementedError:
        pytest.skip("this imagecodecs cannot write 12 bits")
    assert_array_equal(read_image(path), 2**bits - 1 - np.eye(4))


def test_premultiplied_alpha(path):
    pixels = np.uint16([[[100, 200, 300, 65535], [0, 0, 1000, 2000]]])
    tifffile.imwrite(path, pixels, photometric="rgb", extrasamples=["assocalpha"])
    assert_array_equal(read_image(path), [[[100, 200, 300], [63535, 63535, 64535]]])


def test_infrared_band_tagged_as_alpha_is_preserved(path, rng):
    bands = rng.integers(0, 4000, (9, 12, 4), np.uint16)
    tifffile.imwrite(path, bands, photometric="rgb")
    assert_array_equal(read_image(path), bands)
    aerial = rng.integers(0, 256, (40, 40, 4), np.uint8)
    tifffile.imwrite(path, aerial, photometric="rgb", metadata=None, extratags=GEOREFERENCED)
    assert_array_equal(read_image(path), aerial)


@pytest.mark.parametrize("options", [{"subfiletype": 1}, {"subfiletype": 1, "subifds": 1}, {}])
def test_a_leading_thumbnail_is_skipped(path, rgb_image, options):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(rgb_image[::8, ::8], metadata=None, **options)
        tiff.write(rgb_image, metadata=None)
    assert_array_equal(read_image(path), rgb_image)


def test_pages_without_metadata_are_not_bands(path, rgb_image):
    tifffile.imwrite(path, np.moveaxis(rgb_image, 2, 0), photometric="minisblack", metadata=None)
    assert_array_equal(read_image(path), rgb_image[..., 0])


@pytest.mark.parametrize("tiff_format", ["ome", "imagej"])
def test_channels_are_bands_and_a_stack_is_rejected(path, rgb_image, tiff_format):
    planes, options = np.moveaxis(rgb_image, 2, 0), {"photometric": "minisblack", tiff_format: True}
    tifffile.imwrite(path, planes, metadata={"axes": "CYX"}, **options)
    assert_array_equal(read_image(path), rgb_image)
    tifffile.imwrite(path, planes, metadata={"axes": "ZYX"}, **options)
    with pytest.raises(BadImageError, match=r"a\.tif.*stack.*one image a file"):
        read_image(path)


@pytest.mark.parametrize("n_channels", [1, 2])
def test_file_of_multi_file_ome_tiff_is_read_independently(tmp_path, rng, n_channels):
    frames = rng.integers(0, 256, (2, n_channels, 9, 12), np.uint8)
    planes = "".join(
        f'<TiffData FirstT="{t}" FirstC="{c}" IFD="{c}" PlaneCount="1">'
        f'<UUID FileName="{t}.ome.tif">urn:uuid:{t}</UUID></TiffData>'
        for t in range(2)
        for c in range(n_channels)
    )
    for t, frame in enumerate(frames):
        description = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{t}"><Image ID="Image:0"><Pixels ID="Pixels:0" Type="uint8" '
            f'DimensionOrder="XYCZT" SizeX="12" SizeY="9" SizeC="{n_channels}" SizeZ="1" '
            f'SizeT="2">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"{t}.ome.tif", frame, description=description, metadata=None)
    assert_array_equal(read_image(tmp_path / "1.ome.tif"), np.moveaxis(frames[1], 0, 2).squeeze())


@pytest.mark.parametrize(
    ("shape", "axis"), [((32, 32, 103), 2), ((103, 32, 32), 0), ((61, 34, 10), 2), ((9, 12, 2), 2)]
)
def test_a_cube_without_named_axes(path, rng, shape, axis):
    tifffile.imwrite(path, cube := rng.integers(0, 9999, shape, np.uint16))
    assert_array_equal(read_image(path), np.moveaxis(cube, axis, 2))


def test_a_cube_with_ambiguous_axes_is_rejected(path):
    tifffile.imwrite(path, np.zeros((40, 30, 103), np.uint8))
    with pytest.raises(BadImageError, match="planarconfig"):
        read_image(path)


def encode_jpeg_without_markers(image, **options):
    """Encode `image` without the JFIF and Adobe color space markers, as libtiff does."""
    data = imagecodecs.jpeg8_encode(np.ascontiguousarray(image), level=98, **options)
    while data[3] in (0xE0, 0xEE):
        data = data[:2] + data[4 + int.from_bytes(data[4:6]) :]
    return data


def test_jpeg_bands_as_gdal_writes_them(path):
    ramp = np.uint8(np.add.outer(np.arange(16), np.arange(16)))
    image = np.dstack([220 - ramp, ramp, 100 + ramp])
    options = {"dtype": "u1", "tile": (16, 16), "compression": "jpeg", "metadata": None}
    planes = map(encode_jpeg_without_markers, np.moveaxis(image, 2, 0))
    layout = {"shape": (3, 16, 16), "photometric": "rgb", "planarconfig": "separate"}
    tifffile.imwrite(path, planes, **layout, **options)
    assert_allclose(read_image(path), image, atol=3)
    tile = encode_jpeg_without_markers(
        image, colorspace="ycbcr", outcolorspace="ycbcr", subsampling="444"
    )
    layout = {"shape": image.shape, "photometric": "minisblack", "planarconfig": "contig"}
    tifffile.imwrite(path, iter([tile]), **layout, **options)
    assert_allclose(read_image(path), image, atol=3)


@pytest.mark.parametrize(
    ("dtype", "value", "text"),
    [
        ("i2", -9999, "-9999"),
        ("u2", 0, "0"),
        ("f4", -9999.9, "-9999.9"),
        ("f4", np.finfo("f4").min, "-3.40282e+38"),
        ("f4", np.nan, "nan"),
        ("f8", np.nan, None),
    ],
)
def test_no_data_is_masked(path, dtype, value, text):
    image = np.where(np.eye(5), value, 7).astype(dtype)
    tifffile.imwrite(path, image, extratags=[(42113, "s", 0, text, True)] if text else [])
    assert_array_equal(read_image(path).mask, np.eye(5))


def test_mask_page_and_geotiff_alpha_are_no_data(path, rgb_image):
    is_valid = np.tri(40, 48, dtype=bool)
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(rgb_image, metadata=None)
        tiff.write(is_valid, subfiletype=4, photometric="mask", metadata=None)
    assert_array_equal(read_image(path).mask, np.dstack([~is_valid] * 3))
    clipped = np.dstack([rgb_image, np.uint8(255) * is_valid])
    tifffile.imwrite(path, clipped, photometric="rgb", extratags=GEOREFERENCED)
    assert_array_equal(read_image(path).mask, np.dstack([~is_valid] * 3))
