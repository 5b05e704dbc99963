import gzip
import shutil
import struct

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.pipeline import make_pipeline
from support import assert_csr_equal

from pcanet import CNNClassifier, DBNClassifier, PCANet, PrepareImages
from pcanet._images import sources
from pcanet.io import open_images


def test_directory_source_matches_array_input(image_directory, monkeypatch):
    monkeypatch.setattr(sources, "MAX_BATCH_VALUES", 7 * 256)
    source = open_images(image_directory)
    assert source.labels.tolist() == [name[0] for name in source.names()]
    pixels = np.array([Image.open(image_directory / name) for name in source.names()])
    assert_array_equal(list(source), pixels)
    assert_csr_equal(PCANet(n_threads=3).fit_transform(source), PCANet().fit_transform(pixels))
    for model in (
        CNNClassifier("5F", epochs=1, random_state=0),
        DBNClassifier([5], epochs=1, random_state=0),
    ):
        lazy, eager = (model.fit(x, source.labels).predict_proba(x) for x in (source, pixels))
        assert_allclose(lazy, eager)
    assert open_images(image_directory / "0").labels is None


def test_system_files_symlink_cycles_and_unicode_names(image_directory):
    expected = list(open_images(image_directory))
    for name in (
        ".DS_Store",
        "0/Thumbs.db",
        "1/._00.png",
        "README.md",
        "__MACOSX/a.png",
        ".git/a.png",
    ):
        (image_directory / name).parent.mkdir(exist_ok=True)
        (image_directory / name).write_text("not an image")
    (image_directory / "1/loop").symlink_to(image_directory)
    for path in list(image_directory.glob("2/*")):
        path.rename(path.with_name(f"{path.stem} café 猫.PNG"))
    (image_directory / "2").rename(image_directory / "e\u0301te\u0301")
    source = open_images(image_directory)
    assert_array_equal(list(source), expected)
    assert source.labels[-1] == "\u00e9t\u00e9"


def test_mixed_grayscale_rgb_and_rgba_files(image_directory):
    grayscale = np.array(list(open_images(image_directory)))
    for index, path in enumerate(sorted(image_directory.glob("*/*"))):
        Image.open(path).convert(["L", "RGBA", "LA", "RGB"][index % 4]).save(path)
    source = open_images(image_directory)
    assert_csr_equal(
        PCANet().fit_transform(source), PCANet().fit_transform(np.stack([grayscale] * 3, -1))
    )
    assert_csr_equal(PCANet().fit(grayscale).transform(source), PCANet().fit_transform(grayscale))


def test_mixed_sizes_need_a_resize_or_a_pyramid(image_directory):
    Image.new("RGB", (20, 30), "red").save(image_directory / "2/odd.png")
    source = open_images(image_directory)
    with pytest.raises(ValueError, match=r"2/odd\.png is 30x20.*--resize.*--pyramid"):
        PCANet().fit(source)
    assert PCANet(pyramid=[2]).fit_transform(source).shape[0] == 61
    model = make_pipeline(PrepareImages((12, 14), grey=True), PCANet()).fit(source)
    assert model[-1].image_shape_ == (12, 14, 1)
    assert_csr_equal(model.transform(source), model.transform(list(source)))


def test_resizing_preserves_16_bit_values():
    resized = PrepareImages(4).fit_transform(np.full((2, 9, 7, 5), 60001, np.uint16))
    assert_allclose(resized, np.full((2, 4, 4, 5), 60001), rtol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "path,label\n0/a b.png,x y\n1/c.png,é\n",
        "```csv\npath,label\n0/a b.png,x y\n1/c.png,é\n```\n",
        "\ufeffPATH;Label\r\n\r\n0\\a b.png;x y\r\n;\r\n1\\c.png;é\r\n;\r\n",
        "sep=;\nMy images, 2 of them\n\nid;Class;File Name\n1;x y;0/a b.png\n2; é ;1/c.png",
        '0/a b.png\tx y\t\n"1/c.png"\té\t\n',
        "image, species\nC:\\Users\\me\\0\\a b.png, x y\nD:/1/c.png, é\n",
    ],
)
def test_csv_dialects(tmp_path, text):
    for name in ("0/a b.png", "1/c.png"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    (tmp_path / "list.csv").write_bytes(text.encode())
    source = open_images(tmp_path / "list.csv")
    assert source.names() == ["0/a b.png", "1/c.png"]
    assert source.labels.tolist() == ["x y", "é"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,label\na.png,x\nb,c.png,y\n", "line 3 has more cells"),
        (b"path,label\n,x\n", "line 2 has no path"),
        (b"path,label,Label\na.png,x,y\n", "two columns"),
        (b"a,b\n1,2\n", "no column of paths"),
        (b"path,label\n", "no images"),
        (b"path,label\n\xe9.png,x\n", "CSV UTF-8"),
    ],
)
def test_invalid_csv_list_error_reports_cause(tmp_path, content, message):
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        open_images(tmp_path / "list.csv")


def encode_idx(array):
    return (
        bytes([0, 0, 8, array.ndim])
        + struct.pack(f">{array.ndim}I", *array.shape)
        + array.tobytes()
    )


def test_array_files(tmp_path, images):
    labels = np.arange(20, dtype=np.uint8)
    np.save(tmp_path / "x.npy", images)
    np.save(tmp_path / "y.npy", labels)
    np.savez(tmp_path / "both.npz", images=images, labels=labels, class_names=["a"])
    for name, array in [("a-images-idx3-ubyte", images), ("a-labels-idx1-ubyte", labels)]:
        (tmp_path / name).write_bytes(encode_idx(array))
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(encode_idx(array)))
    files = [
        ("x.npy", "y.npy"),
        ("both.npz",),
        ("a-images-idx3-ubyte",),
        ("a-images-idx3-ubyte.gz",),
    ]
    for paths in files:
        source = open_images(*(tmp_path / name for name in paths))
        assert_array_equal(list(source), images)
        assert_array_equal(source.labels, labels)
    shutil.copy(tmp_path / "both.npz", tmp_path / "renamed.npy")
    with pytest.raises(ValueError, match=r"cannot read .*renamed"):
        open_images(tmp_path / "renamed.npy")


VALID_IDX_BYTES = encode_idx(np.arange(24, dtype=np.uint8).reshape(2, 3, 4))


@given(
    st.dictionaries(st.integers(0, 15), st.integers(0, 255), max_size=3),
    st.integers(0, 41),
    st.booleans(),
)
@example(dict.fromkeys(range(4, 16), 255), 40, True)
@example({}, 40, False)
@example({}, 40, True)
@example({7: 0}, 16, False)
@example({7: 3, 11: 2}, 40, True)
def test_fuzzed_idx_file_is_read_completely_or_raises(
    tmp_path, byte_overrides, length, is_compressed
):
    data = bytes(byte_overrides.get(i, byte) for i, byte in enumerate(VALID_IDX_BYTES + b"\0"))[
        :length
    ]
    path = tmp_path / ("a-idx3-ubyte" + ".gz" * is_compressed)
    path.write_bytes(gzip.compress(data) if is_compressed else data)
    try:
        pixels = np.array(list(open_images(path)))
    except ValueError as error:
        assert path.name in str(error)  # noqa: PT017
        assert data != VALID_IDX_BYTES
    else:
        assert pixels.tobytes() == data[16:]


@pytest.mark.parametrize(("file_stem", "csv_stem"), [("\u00e9", "e\u0301"), ("e\u0301", "\u00e9")])
def test_csv_paths_match_in_either_unicode_normalization(
    tmp_path, image_directory, file_stem, csv_stem
):
    next(image_directory.rglob("*.png")).rename(tmp_path / f"{file_stem}.png")
    (tmp_path / "list.csv").write_text(f"{csv_stem}.png,x", "utf-8")
    assert open_images(tmp_path / "list.csv")[0].shape == (16, 16)
