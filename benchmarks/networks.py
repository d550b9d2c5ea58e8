"""The benchmarked networks, written with Fluid 1.8's layers. Runs on Python 3.7."""

import numpy as np
import paddle.fluid as fluid
from paddle.fluid import layers

SLOTS = 26


def conv_bn(x, channels, size, stride=1, groups=1, act=None):
    x = layers.conv2d(
        x, channels, size, stride, size // 2, groups=groups, bias_attr=False, use_cudnn=groups == 1
    )
    return layers.batch_norm(x, act=act)


def residual(x, branch, stride):
    if x.shape[1] != branch.shape[1] or stride != 1:
        x = conv_bn(x, branch.shape[1], 1, stride)
    return layers.elementwise_add(x, branch, act="relu")


def classify_pooled(x, classes):
    return layers.fc(layers.pool2d(x, pool_type="avg", global_pooling=True), classes)


def encoder(x, depth, heads):
    width = x.shape[-1]

    def split_heads(x):
        x = layers.reshape(layers.fc(x, width, 2), [0, 0, heads, width // heads])
        return layers.transpose(x, [0, 2, 1, 3])

    for _ in range(depth):
        query, key, value = split_heads(x), split_heads(x), split_heads(x)
        scores = layers.matmul(query, key, transpose_y=True, alpha=(width // heads) ** -0.5)
        mixed = layers.transpose(layers.matmul(layers.softmax(scores), value), [0, 2, 1, 3])
        attended = layers.fc(layers.reshape(mixed, [0, 0, width]), width, 2)
        x = layers.layer_norm(x + attended, begin_norm_axis=2)
        hidden = layers.fc(x, 4 * width, 2, act="gelu")
        x = layers.layer_norm(x + layers.fc(hidden, width, 2), begin_norm_axis=2)
    return x


def images(rng, batch, size):
    return rng.standard_normal((batch, 3, size, size)).astype("float32")


# Each network returns what is fetched, and a function that draws one batch. A ragged value is a
# pair of rows and lengths.


def resnet50():
    x = conv_bn(fluid.data("image", [-1, 3, 224, 224]), 64, 7, 2, act="relu")
    x = layers.pool2d(x, 3, "max", 2, 1)
    for stage, blocks in enumerate([3, 4, 6, 3]):
        for block in range(blocks):
            width, stride = 64 << stage, 2 if stage and not block else 1
            y = conv_bn(conv_bn(x, width, 1, act="relu"), width, 3, stride, act="relu")
            x = residual(x, conv_bn(y, 4 * width, 1), stride)
    return classify_pooled(x, 1000), lambda rng: {"image": images(rng, 1, 224)}


def mobilenet_v2():
    x = conv_bn(fluid.data("image", [-1, 3, 224, 224]), 32, 3, 2, act="relu6")
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1)]
    for expansion, channels, blocks, stride in [*stages, (6, 160, 3, 2), (6, 320, 1, 1)]:
        for block in range(blocks):
            wide = x.shape[1] * expansion
            y = conv_bn(x, wide, 1, act="relu6") if expansion > 1 else x
            y = conv_bn(conv_bn(y, wide, 3, 1 if block else stride, wide, "relu6"), channels, 1)
            x = x + y if block else y
    x = conv_bn(x, 1280, 1, act="relu6")
    return classify_pooled(x, 1000), lambda rng: {"image": images(rng, 1, 224)}


def bert():
    words, places = (fluid.data(name, [-1, 128, 1], "int64") for name in ("words", "places"))
    x = layers.embedding(words, [30522, 768]) + layers.embedding(places, [512, 768])
    x = encoder(layers.layer_norm(x, begin_norm_axis=2), depth=4, heads=12)

    def draw(rng):
        return {
            "words": rng.randint(30522, size=(1, 128, 1)),
            "places": np.arange(128)[None, :, None],
        }

    return x, draw


def trained(logits, optimizer):
    label = fluid.data("label", [-1, 1], "int64")
    loss = layers.mean(layers.softmax_with_cross_entropy(logits, label))
    optimizer.minimize(loss)
    return loss


def mlp():
    x = fluid.data("x", [-1, 784])
    logits = layers.fc(layers.fc(layers.fc(x, 200, act="relu"), 200, act="relu"), 10)

    def draw(rng):
        return {"x": rng.rand(64, 784).astype("float32"), "label": rng.randint(10, size=(64, 1))}

    return trained(logits, fluid.optimizer.Adam(1e-3)), draw


def resnet20():
    x = conv_bn(fluid.data("image", [-1, 3, 32, 32]), 16, 3, act="relu")
    for stage in range(3):
        for block in range(3):
            width, stride = 16 << stage, 2 if stage and not block else 1
            x = residual(x, conv_bn(conv_bn(x, width, 3, stride, act="relu"), width, 3), stride)
    loss = trained(classify_pooled(x, 10), fluid.optimizer.Momentum(0.01, 0.9))
    return loss, lambda rng: {"image": images(rng, 64, 32), "label": rng.randint(10, size=(64, 1))}


def transformer():
    x = layers.embedding(fluid.data("words", [-1, -1, 1], "int64"), [4000, 256])
    logits = layers.reshape(layers.fc(encoder(x, depth=2, heads=4), 4000, 2), [-1, 4000])

    def draw(rng):
        words = rng.randint(4000, size=(16, 64, 1))
        return {"words": words, "label": rng.randint(4000, size=(16 * 64, 1))}

    return trained(logits, fluid.optimizer.Adam(1e-4)), draw


def ragged_ids(rng, vocabulary, lengths):
    return rng.randint(vocabulary, size=(lengths.sum(), 1)), lengths


def lstm():
    x = layers.embedding(fluid.data("words", [-1, 1], "int64", lod_level=1), [10000, 128])
    hidden, _ = layers.dynamic_lstm(layers.fc(x, 4 * 256), 4 * 256, use_peepholes=False)
    logits = layers.fc(layers.sequence_pool(hidden, "max"), 2)

    def draw(rng):
        words = ragged_ids(rng, 10000, rng.randint(5, 101, size=64))
        return {"words": words, "label": rng.randint(2, size=(64, 1))}

    return trained(logits, fluid.optimizer.Adam(1e-3)), draw


def ctr(rows=10**6, longest=1, optimizer=None):
    names = [f"slot{index}" for index in range(SLOTS)]
    features = [fluid.data("dense", [-1, 13])]
    for name in names:
        ids = fluid.data(name, [-1, 1], "int64", lod_level=1)
        embedded = layers.embedding(ids, [rows, 16], is_sparse=True, param_attr="table")
        features.append(layers.sequence_pool(embedded, "sum"))
    x = layers.concat(features, 1)
    for _ in range(3):
        x = layers.fc(x, 400, act="relu")

    def draw(rng):
        batch = {
            name: ragged_ids(rng, rows, rng.randint(1, longest + 1, size=512)) for name in names
        }
        dense = rng.rand(512, 13).astype("float32")
        return dict(batch, dense=dense, label=rng.randint(2, size=(512, 1)))

    return trained(layers.fc(x, 2), optimizer or fluid.optimizer.Adam(1e-3, lazy_mode=True)), draw


def tiny():
    """A program too small to time anything but the executor."""
    return layers.fc(fluid.data("x", [-1, 4]), 2), lambda rng: {"x": np.ones((1, 4), "float32")}


INFERENCE = {"resnet50": resnet50, "mobilenet_v2": mobilenet_v2, "bert": bert}
PROGRAMS = {
    "mlp": mlp,
    "resnet20": resnet20,
    "transformer": transformer,
    "lstm": lstm,
    "ctr": ctr,
    "ragged_ctr": lambda: ctr(longest=5),
    "ctr_1e4": lambda: ctr(10**4),
    "ctr_1e7": lambda: ctr(10**7),
    "tiny": tiny,
}
