"""Label sources, and directory layouts whose names are not class labels."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from support import assert_csr_equal

from pcanet import PCANet
from pcanet.io import open_images
from pcanet.io.label_identity import find_class_indices
from pcanet.io.writing import write_csv


def create_empty_files(root, paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root


@pytest.mark.parametrize(
    "directories",
    [
        "seg_train/a seg_train/b seg_test/a seg_pred",
        "train/a train/b dev/a test/a",
        "train/a train/b test",
        "train/good ground_truth/crack",
        "train test",
        "TrainingSet/a TestSet/a",
        "train2017 val2017",
        "images masks",
    ],
)
def test_splits_are_not_classes(tmp_path, directories):
    source = open_images(
        create_empty_files(tmp_path, [f"{name}/1.png" for name in directories.split()])
    )
    assert len(source) == len(directories.split())
    with pytest.raises(ValueError, match="subdirectories are splits"):
        _ = source.labels


@pytest.mark.parametrize(
    "directories",
    [
        "bus car train",
        "train_station test_tube valley",
        "mask no_mask",
        "bus/a bus/b car van train/a train/b",
    ],
)
def test_classes_with_the_names_of_splits(tmp_path, directories):
    source = open_images(
        create_empty_files(tmp_path, [f"{name}/1.png" for name in directories.split()])
    )
    assert set(source.labels) == {name.partition("/")[0] for name in directories.split()}


@pytest.mark.parametrize("suffix", [".png", "_mask.png"])
def test_mask_files_raise_unless_included_or_excluded(tmp_path, images, suffix):
    Image.fromarray(images[0]).save(tmp_path / "a.jpg")
    Image.fromarray(images[0] > 200).save(tmp_path / f"a{suffix}")
    with pytest.raises(ValueError, match=rf"a{suffix} seems to be a mask.*--exclude '\*{suffix}'"):
        open_images(tmp_path)
    assert open_images(tmp_path, exclude=f"*{suffix}").names() == ["a.jpg"]
    assert open_images(tmp_path, include="*.JPG").names() == ["a.jpg"]
    assert len(open_images(tmp_path, include="*")) == 2


def test_two_images_may_have_the_same_stem(tmp_path, images):
    for image, name in zip(images, ("a.jpg", "a.png"), strict=False):
        Image.fromarray(image).save(tmp_path / name)
    assert len(open_images(tmp_path)) == 2


def test_patterns_filter_files_and_extract_labels(tmp_path):
    create_empty_files(
        tmp_path, ["x/big_cat_1.pnm", "x/dog_22.gtif", "x/old/cat_3.png", "notes.png"]
    )
    source = open_images(tmp_path, include="x", exclude="old", label_pattern=r"(.+)_\d+")
    assert source.labels.tolist() == ["big_cat", "dog"]
    with pytest.raises(ValueError, match=r"no label in notes\.png"):
        open_images(tmp_path, label_pattern=r"(.+)_\d+")


def test_write_csv_output_round_trips(tmp_path):
    rows = [(f"{text}.png", text) for text in ("+a", "-b", "=c", "@d", "'=e", "'f", "-1", 'g"h')]
    write_csv(tmp_path / "list.csv", ("path", "label"), rows)
    source = open_images(tmp_path / "list.csv")
    assert list(zip(source.names(), source.labels, strict=True)) == rows


@pytest.mark.parametrize(
    "row", ['"c.png,x,', 'c.png,"x,', 'c.png,x,"a 5 inch nail', 'c.png,x,"one\nd.png,y,two"']
)
@pytest.mark.parametrize("trailing_row_count", [2, 20_000])
def test_unclosed_quote_error_reports_line_number(tmp_path, row, trailing_row_count):
    lines = [
        "path,label,note",
        'a.png,x,"a note of\ntwo lines"',
        row,
        *["e.png,y,"] * trailing_row_count,
    ]
    (tmp_path / "list.csv").write_text("\n".join(lines))
    with pytest.raises(ValueError, match="line 4 opens a quote"):
        open_images(tmp_path / "list.csv")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_csv_list_with_non_utf8_encoding(tmp_path, encoding):
    (tmp_path / "list.csv").write_text("path,label\na.png,café\n", encoding)
    with pytest.raises(ValueError, match="--encoding"):
        open_images(tmp_path / "list.csv")
    assert open_images(tmp_path / "list.csv", encoding=encoding).labels.tolist() == ["café"]


def test_labels_from_data_frames_columns_and_arrays(image_directory):
    pd = pytest.importorskip("pandas")
    expected = open_images(image_directory)
    paths = [str(image_directory / name) for name in expected.names()]
    frame = pd.DataFrame({"id": range(60), "File Name": paths, "species": expected.labels})
    frame.index = frame.index[::-1]
    for source in (
        open_images(frame, "species"),
        open_images(frame.rename(columns={"species": "Label"})),
        open_images(frame[["File Name", "species"]].rename(columns={"File Name": "photo"})),
        open_images(frame["File Name"], frame["species"]),
        open_images(paths, labels=expected.labels.astype("S")),
    ):
        assert_array_equal(list(source), list(expected))
        assert_array_equal(source.labels, expected.labels)
    with pytest.raises(ValueError, match=r"60 images, but labels of shape \(2,\)"):
        open_images(paths, labels=[0, 1])


def test_conventional_npz_keys(tmp_path, images):
    labels, path = np.arange(20) % 3, tmp_path / "a.npz"
    np.savez(path, X=images, Y=np.eye(3)[labels])
    assert_array_equal(open_images(path).labels, labels)
    np.savez(path, x_train=images[:15], y_train=labels[:15], x_test=images[15:], y_test=labels[15:])
    assert_array_equal(list(open_images(path)), images[:15])
    assert_array_equal(open_images(path, split="test").labels, labels[15:])


def test_channel_axis_applies_to_array_file(tmp_path, rng):
    np.save(tmp_path / "nchw.npy", channels_first := rng.random((6, 3, 12, 10)))
    expected = PCANet().fit_transform(np.moveaxis(channels_first, 1, -1))
    for source in (open_images(tmp_path / "nchw.npy"), open_images(tmp_path / "nchw.npy").map(abs)):
        assert_csr_equal(PCANet(channel_axis=1).fit_transform(source), expected)


def test_only_unambiguous_labels_match_classes():
    labels = np.array(["05", "5.0", "Cat ", "dog", "DOG", "cow", "1e1"])
    classes = np.array(["10", "5", "Dog", "cat", "dog"])
    assert find_class_indices(labels, classes).tolist() == [1, 1, 3, 4, -1, -1, -1]
