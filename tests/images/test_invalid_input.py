"""Input that is not a batch of images raises an error that names the fix."""

import pytest
from PIL import Image
from support import make_tinted_images

from pcanet import AutoClassifier, MomentNet, PCANet, PrepareImages

IMAGES, LABELS = make_tinted_images(6, 24)


@pytest.mark.parametrize("model", [MomentNet([3]), PCANet((2, 2), 3), PrepareImages(8)])
@pytest.mark.parametrize("image", [IMAGES[0], IMAGES[0].T, Image.fromarray(IMAGES[0])])
def test_single_image_is_rejected(model, image):
    with pytest.raises(ValueError, match=r"one image.*\[image\]"):
        model.fit(IMAGES).transform(image)


def test_color_image_is_not_read_as_a_grayscale_batch():
    with pytest.raises(ValueError, match="one image"):
        MomentNet([3]).fit(IMAGES[..., 0]).transform(IMAGES[0])
    with pytest.raises(ValueError, match="one image"):
        MomentNet([3]).fit(IMAGES[0])


def test_fit_rejects_loaders_and_image_label_pairs():
    torch = pytest.importorskip("torch")
    dataset = torch.utils.data.TensorDataset(torch.tensor(IMAGES), torch.tensor(LABELS))
    loader = torch.utils.data.DataLoader(dataset, 2)
    for invalid_input in (loader, list(loader), list(dataset), iter(IMAGES)):
        with pytest.raises(TypeError, match=r"loader\.dataset"):
            AutoClassifier().fit(invalid_input, LABELS)
