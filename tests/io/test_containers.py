"""Zip and tar archives, WebDataset shards and Parquet files."""

import gzip
import io
import json
import pickle
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from support import assert_csr_equal, make_tinted_images, run_cli

from pcanet import PCANet
from pcanet.io import BadImageError, open_images
from pcanet.io.containers import sequential
from pcanet.io.containers import source as container_source

IMAGES, LABELS = make_tinted_images(12)


@pytest.fixture(autouse=True)
def _chdir_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def encode_png(image):
    Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


CONTENTS = list(map(encode_png, IMAGES))


def write_tar(path, members, mode="w", **options):
    """A member is its content, or the type and the target of a link."""
    with tarfile.open(path, mode, **options) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                member.type, member.linkname = content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return path


def write_zip(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def write_parquet(path, contents=CONTENTS, names=None, labels=LABELS, **options):
    names = names or [f"{index}.png" for index in range(len(contents))]
    cells = [{"bytes": item, "path": name} for item, name in zip(contents, names, strict=True)]
    features = {"image": {"_type": "Image"}, "label": {"names": list("rgb"), "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"image": cells, "label": labels[: len(cells)]}, metadata=metadata)
    pq.write_table(table, path, **options)
    return path


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "bztar", "xztar", "zstdtar"])
@pytest.mark.parametrize("base_directory", [".", "data"])
def test_archive_equals_its_directory(image_directory, archive_format, base_directory):
    (image_directory / "0/._hidden.png").write_bytes(b"resource fork")
    root = image_directory if base_directory == "." else image_directory.parent
    actual = open_images(shutil.make_archive("archive", archive_format, root, base_directory))
    expected = open_images(image_directory)
    assert [name.removeprefix("data/") for name in actual.names()] == expected.names()
    assert_array_equal(actual.labels, expected.labels)
    assert_array_equal(list(actual[::-7]), list(expected[::-7]))


@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize(
    "tar_format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]
)
def test_long_names_and_links_in_a_tar_file(tar_format, mode):
    members = {
        f"{'é' * 60}/{'x' * 80}.png": CONTENTS[0],
        "a/1.png": CONTENTS[1],
        "a/hard.png": (tarfile.LNKTYPE, "a/1.png"),
        "b/soft.png": (tarfile.SYMTYPE, "../a/1.png"),
        "b/outside.png": (tarfile.SYMTYPE, str(Path("outside.png").absolute())[-90:]),
    }
    Path("outside.png").write_bytes(CONTENTS[2])
    source = open_images(write_tar("a.tar", members, mode, format=tar_format))
    assert source.names() == list(members)
    assert_array_equal(list(source[:4]), IMAGES[[0, 1, 1, 1]])
    with pytest.raises(BadImageError, match=r"outside\.png: it is a link"):
        source[4]


@pytest.mark.parametrize("suffix", ["cls", "json"])
def test_webdataset_shards(suffix):
    Path("shards").mkdir()
    for shard_index, indices in enumerate(np.split(np.arange(12), 3)):
        members = {}
        for index in indices:
            label = int(LABELS[index])
            metadata = {"Site": f"s{index}"} | ({"label": label} if suffix == "json" else {})
            members[f"{index:04}.json"] = json.dumps(metadata).encode()
            members[f"{index:04}.rgb.png"] = CONTENTS[index]
            if suffix == "cls":
                members[f"{index:04}.cls"] = f"{label}\n".encode()
        write_tar(f"shards/train-{shard_index}.tar", members)
    write_tar("shards/test-0.tar", {"0.png": CONTENTS[5]})
    source = open_images("shards")
    assert_array_equal(source.labels, LABELS, strict=True)
    assert_array_equal(list(source), IMAGES)
    assert source.name(4) == "train-1.tar/0004.rgb.png"
    assert source[3:5].column("site").tolist() == ["s3", "s4"]
    assert open_images(["shards/train-2.tar", "shards/train-0.tar"], "site").labels[0] == "s8"
    assert_array_equal(list(open_images("shards", split="test")), IMAGES[5:6])
    assert len(open_images("shards", include="train-1.tar")) == 4
    assert len(open_images("shards", include="000[12]*")) == 2


@pytest.mark.parametrize("sidecar", [b"{", b'{"label": ["sea", "sunset"]}'])
def test_unusable_label_raises_only_when_labels_are_read(sidecar):
    source = open_images(write_tar("a.tar", {"0.png": CONTENTS[0], "0.json": sidecar}))
    assert_array_equal(source[0], IMAGES[0])
    with pytest.raises(ValueError, match=r"label of 0\.png"):
        _ = source.labels


def test_splits_and_masks_in_an_archive_are_detected():
    names = [f"set/{split}/{label}/0.png" for split in ("train", "test") for label in "ab"]
    path = write_zip("splits.zip", dict(zip(names, CONTENTS, strict=False)))
    with pytest.raises(ValueError, match=r"--include 'set/train/\*'"):
        _ = open_images(path).labels
    assert open_images(path, include="set/train/*").labels.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="seems to be a mask"):
        open_images(write_zip("masks.zip", {"a.png": CONTENTS[0], "a_mask.png": CONTENTS[1]}))


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_oversized_member_is_refused_before_it_is_read(monkeypatch, name):
    members = {"0.png": bytes(10**6), "1.png": CONTENTS[1]}
    if name == "a.zip":
        write_zip(name, members)
    else:
        write_tar(name, members, "w:gz" if name.endswith("gz") else "w")
    monkeypatch.setattr(container_source, "MAX_FILE_BYTES", 10**5)
    with pytest.raises(BadImageError, match=r"0\.png: its 1\.0 MB exceed the limit"):
        open_images(name)[0]
    assert_array_equal(open_images(name)[1], IMAGES[1])


def test_zip_member_is_validated_against_its_directory_entry():
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("0.png", CONTENTS[0])
        archive.writestr("1.png", CONTENTS[1] + bytes(10**6))
        archive.getinfo("0.png").CRC ^= 1
        archive.getinfo("1.png").file_size = len(CONTENTS[1])
    for index in (0, 1):
        with pytest.raises(BadImageError, match="size or its checksum"):
            open_images("a.zip")[index]


def test_truncated_and_invalid_containers_are_refused():
    members = {"0.png": CONTENTS[0], "1.png": CONTENTS[1]}
    content = Path(write_tar("whole.tar", members)).read_bytes()
    invalid_files = {
        "cut.tar": content[:700],
        "cut.tar.gz": gzip.compress(content)[:900],
        "text.tar": b"text" * 500,
        "cut.zip": Path(write_zip("whole.zip", members)).read_bytes()[:900],
        "cut.parquet": Path(write_parquet("whole.parquet")).read_bytes()[:900],
    }
    for name, invalid_content in invalid_files.items():
        Path(name).write_bytes(invalid_content)
        with pytest.raises(ValueError, match=f"cannot read .*{name}"):
            open_images(name)
    with pytest.raises(ValueError, match="differ in format"):
        open_images(["whole.tar", "whole.zip"])


@pytest.mark.parametrize("row_group_size", [1, 5, None])
def test_parquet_file_in_any_order_with_a_small_cache(monkeypatch, rng, row_group_size):
    monkeypatch.setattr(sequential, "_MAX_CACHED_BYTES", 0)
    monkeypatch.setattr(sequential, "_MIN_CACHED_FILES", 1)
    source = open_images(write_parquet("a.parquet", row_group_size=row_group_size))
    assert (source.name(3), source.labels[:4].tolist()) == ("3.png", list("rgbr"))
    order = rng.integers(12, size=40)
    assert_array_equal(list(source[order]), IMAGES[order])
    model = PCANet((2, 2), 3, n_threads=3).fit(source)
    assert_csr_equal(model.transform(source), model.transform(IMAGES))
    for indices in (slice(4, 6), slice(1, 12)):
        subset = pickle.loads(pickle.dumps(source._select_detached(indices)))
        assert_array_equal(list(subset), IMAGES[indices])


def test_parquet_rows_without_bytes_labels_or_unique_paths():
    Path("a.png").write_bytes(CONTENTS[1])
    contents, names = [CONTENTS[0], None, None], ["a.png", "a.png", None]
    source = open_images(write_parquet("a.parquet", contents, names, [2, -1, 0]))
    assert source.names() == ["a.parquet[0]/a.png", "a.parquet[1]/a.png", "a.parquet[2]"]
    assert source.labels.tolist() == ["b", "", "r"]
    assert_array_equal(list(source[:2]), IMAGES[:2])
    with pytest.raises(BadImageError, match=r"a\.parquet\[2\]: its row has no image"):
        source[2]


def test_parquet_columns_are_selected_by_name():
    pq.write_table(
        pa.table({"left": CONTENTS, "right": CONTENTS[::-1], "age": LABELS}), "a.parquet"
    )
    with pytest.raises(ValueError, match="--image-column"):
        open_images("a.parquet")
    source = open_images("a.parquet", "age", image_column="right")
    assert_array_equal(source.labels, LABELS, strict=True)
    assert_array_equal(source[0], IMAGES[-1])
    options = "--image-column left --label-column age --model pcanet --set n_filters=2,2"
    assert run_cli(f"train a.parquet {options} -o model")["classes"] == 3


def test_data_frame_of_encoded_images():
    source = open_images(pq.read_table(write_parquet("a.parquet")).to_pandas())
    assert_array_equal(list(source), IMAGES)
    assert_array_equal(source.labels, LABELS)
