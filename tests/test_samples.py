import numpy as np
import pytest

from fluidjax import FluidError, Ragged, fluid
from fluidjax.samples import sample_feed
from tests.cli.networks import building

layers = fluid.layers


def test_ids_and_labels_fill_their_ranges_and_no_more():
    with building() as (main, _):
        ids = layers.reshape(fluid.data("ids", [None], "int64"), [-1, 1])
        scores = layers.fc(layers.embedding(ids, [9, 2]) + layers.embedding(ids, [7, 2]), 5)
        layers.softmax_with_cross_entropy(scores, fluid.data("label", [None, 1], "int64"))
    feed = sample_feed(main, ["ids", "label"], shapes={"ids": [500]})
    assert set(feed["ids"].tolist()) == set(range(7))
    assert feed["label"].shape == (500, 1) and set(feed["label"][:, 0].tolist()) == set(range(5))


def test_ragged_inputs_line_up_with_each_other_and_with_dense_ones():
    with building() as (main, _):
        for name, depth in {"words": 1, "tags": 1, "nested": 2, "dense": 0}.items():
            fluid.data(name, [None, 1], "int64", lod_level=depth)
    words = Ragged.from_sequences([[[1]], [[0], [1]], [[1]]])
    feed = sample_feed(main, ["tags", "nested", "dense", "words"], given={"words": words})
    assert feed["words"] is words and feed["tags"].lod() == [[0, 1, 3, 4]]
    assert len(feed["nested"].offsets) == 2 and feed["nested"].sizes[0] == len(feed["dense"]) == 3


def test_an_image_size_describes_the_image():
    with building() as (main, _):
        fluid.data("im_info", [None, 3])
        fluid.data("image", [None, 3, None, None])
    feed = sample_feed(main, ["im_info", "image"], shapes={"image": [1, 3, 32, 48]})
    assert feed["im_info"].tolist() == [[32, 48, 1]] and feed["image"].dtype == np.float32
    with pytest.raises(FluidError, match="no input 'img'"):
        sample_feed(main, ["image"], shapes={"img": [1]})
