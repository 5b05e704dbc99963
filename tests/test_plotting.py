"""Users' text in figures."""

import io
import os

import pytest

from pcanet import plotting


@pytest.mark.parametrize(
    ("label", "expected"), [(os.fsdecode(b"caf\xe9"), r"caf\udce9"), ("a\x1b$x$", r"a\x1b$x$")]
)
def test_unprintable_labels_are_escaped(images, label, expected):
    confusion = plotting.plot_confusion([label, "tea"], [label, "tea"])
    mistakes = plotting.plot_mistakes(images[:1], [label], ["tea"], [1.0])
    for figure in (confusion, mistakes):
        figure.savefig(io.BytesIO())
    assert confusion.axes[0].get_xticklabels()[0].get_text() == expected
    assert expected in mistakes.axes[0].get_title()
