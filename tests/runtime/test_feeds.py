"""A feed that contradicts the model is refused, and one that it can take is not."""

import numpy as np
import pytest

from fluidjax import fluid
from fluidjax.errors import FeedError
from fluidjax.fluid import layers
from tests.runtime.networks import flattening, inference, row_of


def features(shape=(None, 3, 8, 8), **options):
    return layers.conv2d(fluid.data("x", shape), 4, 3, padding=1, **options)


def words():
    return fluid.embedding(fluid.data("x", [None, 6], "int64"), [9, 4])


def pooled(**options):
    return layers.reshape(layers.pool2d(features(), **options), [-1, 4])


def positioned():
    patches = layers.reshape(features(), [0, 4, -1])
    return patches + layers.create_parameter([4, 64], "float32")


@pytest.mark.parametrize(
    ("network", "shape"),
    [
        (flattening, (1, 3, 16, 16)),
        (flattening, (1, 3, 4, 16)),
        (lambda: layers.fc(layers.data("x", [3, 8, 8]), 2), (1, 3, 4, 16)),
        (lambda: layers.fc(layers.flatten(features()), 2), (1, 3, 4, 16)),
        (lambda: pooled(pool_size=8, pool_stride=8), (1, 3, 16, 16)),
        (positioned, (1, 3, 4, 16)),
        (lambda: layers.reshape(words(), [-1, 24]), (1, 12)),
        (lambda: fluid.data("x", [None, 4]) + layers.ones([4], "float32"), (2, 1)),
        (lambda: layers.softmax(fluid.data("x", [None, 5, 4])), (2, 4, 5)),
    ],
)
def test_a_size_that_the_model_needs_is_held_to(network, shape):
    model = inference(network)
    feed = {"x": np.ones(shape, model.program.global_block().var("x").numpy_dtype)}
    for run in model.run, lambda feed: model.apply(model.params, feed):
        with pytest.raises(FeedError, match=rf"'x' takes the shape .*, not \{list(shape)}"):
            run(feed)


@pytest.mark.parametrize(
    ("network", "shape", "result"),
    [
        (features, (1, 3, 5, 9), (1, 4, 5, 9)),
        (lambda: features((1, 8, 8, 16), data_format="NHWC"), (2, 5, 9, 16), (2, 5, 9, 4)),
        (lambda: layers.fc(pooled(global_pooling=True), 2), (1, 3, 16, 16), (1, 2)),
        (lambda: layers.fc(layers.adaptive_pool2d(features(), 2), 2), (1, 3, 16, 16), (1, 2)),
        (lambda: layers.fc(layers.resize_nearest(features(), [2, 2]), 2), (1, 3, 5, 9), (1, 2)),
        (lambda: layers.fc(layers.reduce_mean(features(), [2, 3]), 2), (1, 3, 5, 9), (1, 2)),
        (lambda: layers.fc(layers.reshape(words(), [-1, 4]), 2), (1, 3), (3, 2)),
    ],
)
def test_any_other_size_is_taken(network, shape, result):
    model = inference(network)
    feed = {"x": np.ones(shape, model.program.global_block().var("x").numpy_dtype)}
    assert model.run(feed)[0].shape == result


@pytest.mark.parametrize(
    ("network", "shape", "advice"),
    [
        (flattening, (1, 8, 8, 3), r"channels-last.*x.transpose\(0, 3, 1, 2\)"),
        (lambda: features([None, 3, None, None]), (1, 5, 9, 3), "channels-last"),
        (
            lambda: features([None, 8, 8, 3], data_format="NHWC"),
            (1, 3, 8, 8),
            r"channels-first.*x.transpose\(0, 2, 3, 1\)",
        ),
    ],
)
def test_the_other_layout_is_recognised(network, shape, advice, tmp_path):
    model, image = inference(network), np.ones(shape, "f")
    model.save(tmp_path)
    predictor = fluid.core.create_paddle_predictor(fluid.core.AnalysisConfig(str(tmp_path)))
    with pytest.raises(FeedError, match=advice):
        model.run({"x": image})
    with pytest.raises(FeedError, match=advice):
        predictor.run([fluid.core.PaddleTensor(image)])


def test_a_name_that_the_program_lacks():
    main, startup, executor = fluid.Program(), fluid.Program(), fluid.Executor()
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        loss = layers.mean(row_of(fluid.data("ids", [None, 1], "int64")))
        test = main.clone(for_test=True)
        fluid.optimizer.SGD(0.1).minimize(loss)
    feed = {"ids": [[7]]}
    with fluid.scope_guard(fluid.Scope()):
        executor.run(startup)
        with pytest.raises(FeedError, match="no variable 'lr', so it would train"):
            executor.run(main, feed | {"lr": [1.0]})
        with pytest.raises(FeedError, match="Is 'table' meant"):
            executor.run(test, feed | {"tabel": np.zeros((1000, 1), "f")}, [loss])
        with pytest.warns(UserWarning, match="no variable 'target'"):
            assert executor.run(test, feed | {"target": [[1]]}, [loss]) == [7]
