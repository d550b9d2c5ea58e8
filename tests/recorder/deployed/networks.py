"""Small static programs, each made of the patterns that some pass looks for.

A network takes a `Draw`, adds to the default programs, and returns its feed and its outputs.
"""

import numpy as np

from tests.recorder.record import VERSION, fluid, paddle

layers = fluid.layers
if VERSION > "2":
    nn, F = paddle.nn, paddle.nn.functional


def declare(**feed):
    """Variables for the values of a feed, with an open batch size."""
    data, variables = paddle.static.data if VERSION > "2" else fluid.data, []
    for name, value in feed.items():
        array, lod = value if isinstance(value, tuple) else (value, [])
        variables.append(data(name, [-1, *array.shape[1:]], array.dtype.name, len(lod)))
    return feed, variables


def activations():
    more = [F.mish] if VERSION > "2.2" else []
    return [
        *(F.relu, F.relu6, F.swish, F.hardswish, F.hardsigmoid, F.sigmoid, F.gelu, *more),
        *(paddle.tanh, paddle.abs, lambda x: F.gelu(x, True), lambda x: F.leaky_relu(x, 0.3)),
        lambda x: paddle.clip(x, -0.5, 0.25),
    ]


def convolutions(draw):
    feed, (x,) = declare(x=draw.floats(2, 4, 5, 5) * 9)
    stem = nn.Conv2D(4, 4, 3, padding=1)(x)
    # Paddle 3's passes fail on a leaky_relu or clip after a convolution, or a relu after a concat.
    known = activations() if VERSION < "3" else activations()[:-2]
    outputs = [activation(nn.Conv2D(4, 2, 3, 2)(x)) for activation in known]
    block = nn.BatchNorm2D(4)(nn.Conv2D(4, 4, 3, padding=1, groups=4, bias_attr=False)(stem))
    outputs.append(F.relu(F.relu(stem) + block))
    outputs.append(nn.BatchNorm2D(2)(nn.Conv2DTranspose(4, 2, 2, 2, bias_attr=False)(x)))
    outputs.append(F.relu(nn.Conv2DTranspose(4, 2, 2, 2)(x)))
    outputs.append(F.relu(nn.BatchNorm2D(4)(x)))
    outputs.append(F.relu(nn.Conv3D(1, 2, 3)(x.unsqueeze(1))))
    both = paddle.concat([nn.Conv2D(4, 2, 5)(x), nn.Conv2D(4, 1, 5)(x)], 1)
    outputs.append(F.relu(both) if VERSION < "3" else both)
    shuffled = x.reshape([0, 2, 2, 5, 5]).transpose([0, 2, 1, 3, 4]).reshape([0, 4, 5, 5])
    return feed, [*outputs, shuffled]


def channels_last(draw):
    feed, (x,) = declare(x=draw.floats(2, 5, 5, 3))
    y = nn.BatchNorm2D(4, data_format="NHWC")(nn.Conv2D(3, 4, 2, data_format="NHWC")(x))
    return feed, [F.relu(nn.Conv2D(4, 4, 1, data_format="NHWC")(F.relu(y)))]


def products(draw):
    feed, (x, y) = declare(x=draw.floats(2, 3, 4) * 9, y=draw.floats(2, 4, 4))
    outputs = [activation(nn.Linear(4, 2)(x)) for activation in activations()]
    outputs.append(nn.Linear(4, 4)(x) + x)
    outputs.append(paddle.scale(paddle.tanh(nn.Linear(4, 2)(x)), 3.0))
    outputs.append(nn.Linear(4, 4)(x).reshape([0, 0, 2, 2]))
    outputs.append(paddle.scale(F.sigmoid(paddle.matmul(paddle.scale(x, 0.1), y) + x), 2.0))
    outputs.append(F.relu6(paddle.matmul(x, y, transpose_y=True)))
    flat = x.reshape([0, 12])
    outputs.append(F.relu(nn.Linear(3, 2)(F.relu(nn.Linear(12, 3)(flat)))))
    return feed, outputs


def pointwise(draw):
    feed, (x, y) = declare(x=draw.floats(2, 3, 4) * 4, y=draw.floats(2, 3, 4))
    shift = paddle.static.create_parameter([4], "float32")
    mean = x - paddle.mean(x, -1, keepdim=True)
    deviation = paddle.sqrt(paddle.mean(mean**2, -1, keepdim=True) + 1e-5)
    return feed, [
        F.relu(x + y),
        F.hardswish(x - y),
        paddle.scale(F.leaky_relu(x * y, 0.1), 2.0),
        paddle.scale(x / y, 0.5),
        (x * x).unsqueeze([1, 3]),
        paddle.tanh(F.softplus(x)),
        x.transpose([0, 2, 1]).unsqueeze(1),
        y.transpose([0, 2, 1]).reshape([0, -1]),
        paddle.exp(x.reshape([0, 3, 1, 4])).squeeze(2).transpose([0, 2, 1]),
        mean / deviation * paddle.static.create_parameter([4], "float32") + shift,
        x + paddle.arange(4, dtype="float32") * paddle.full([3, 1], 2.0),
    ]


def encoder(draw):
    feed, (words, places, mask) = declare(
        words=draw.ints(2, 5), places=draw.ints(2, 5), mask=draw.floats(2, 2, 5, 5)
    )
    x = nn.LayerNorm(8)(nn.Embedding(10, 8)(words) + nn.Embedding(10, 8)(places))
    return feed, [nn.TransformerEncoderLayer(8, 2, 6, activation="gelu")(x, mask)]


def vision_attention(draw):
    feed, (x,) = declare(x=draw.floats(2, 4, 8))
    parts = nn.Linear(8, 96)(x).reshape([-1, 4, 3, 2, 16]).transpose([2, 0, 3, 1, 4])
    q, k, v = parts[0], parts[1], parts[2]
    weights = F.softmax(paddle.matmul(q, k.transpose([0, 1, 3, 2])) * 0.25)
    return feed, [paddle.matmul(weights, v).transpose([0, 2, 1, 3]).reshape([-1, 4, 32])]


def gpu_patterns(draw):
    feed, (x, y) = declare(x=draw.floats(2, 8, 3, 3), y=draw.floats(2, 3, 8))
    stem = F.relu(nn.BatchNorm2D(8)(nn.Conv2D(8, 8, 1)(x)))
    block = F.relu(nn.Conv2D(8, 8, 3, padding=1)(stem) + stem)
    heads = [each.transpose([0, 2, 3, 1]).flatten(1) for each in (nn.Conv2D(8, 8, 1)(x), block)]
    z = nn.LayerNorm(8)(nn.Linear(8, 8)(y) + y)
    total = F.gelu(nn.Linear(8, 8)(z)) + z
    flat = F.relu(nn.Linear(24, 4)(y.flatten(1)))
    return feed, [paddle.concat(heads, 1), nn.LayerNorm(8)(total), total * 2, flat]


def pictures(draw):
    """Only a feed, for the quantisers of dygraph."""
    feed, (x,) = declare(x=draw.floats(4, 3, 6, 6))
    return feed, [x]


def fluid_convolutions(draw):
    feed, (x,) = declare(x=draw.floats(2, 4, 5, 5) * 9)
    acts = "relu", "relu6", "leaky_relu", "swish", "sigmoid", None
    outputs = [layers.conv2d(x, 2, 3, 2, act=act) for act in acts]
    stem = layers.batch_norm(layers.conv2d(x, 4, 1, bias_attr=False), "relu")
    block = layers.batch_norm(layers.conv2d(stem, 4, 3, padding=1, groups=4, use_cudnn=False))
    outputs.append(layers.elementwise_add(stem, block, act="relu"))
    outputs.append(layers.elementwise_add(layers.conv2d(x, 4, 1), x, act="relu"))
    outputs.append(layers.conv2d_transpose(x, 2, filter_size=2, stride=2, act="relu"))
    outputs.append(layers.conv3d(layers.unsqueeze(x, [1]), 2, 3))
    heads = [layers.flatten(layers.transpose(y, [0, 2, 3, 1])) for y in (x, stem, outputs[0])]
    return feed, [*outputs, layers.concat(heads, 1)]


def fluid_encoder(draw):
    feed, (*ids, mask) = declare(
        **{name: draw.ints(2, 5, 1) for name in "abc"}, mask=draw.floats(2, 2, 5, 5)
    )
    a, b, c = (layers.embedding(each, [10, 8]) for each in ids)
    x = layers.layer_norm(a + b + c, begin_norm_axis=2)
    q, k, v = (
        layers.transpose(layers.reshape(layers.fc(x, 8, 2), [0, 0, 2, 4]), [0, 2, 1, 3])
        for _ in range(3)
    )
    weights = layers.softmax(layers.matmul(layers.scale(q, 0.5), k, transpose_y=True) + mask)
    y = layers.reshape(layers.transpose(layers.matmul(weights, v), [0, 2, 1, 3]), [0, 0, 8])
    x = layers.layer_norm(layers.fc(y, 8, 2) + x, begin_norm_axis=2)
    y = layers.layer_norm(layers.fc(x, 8, 2, act="relu") + x, begin_norm_axis=2)
    return feed, [layers.layer_norm(x + y, begin_norm_axis=2)]


def wide(draw):
    feed, (x,) = declare(x=draw.floats(2, 128))
    return feed, [layers.fc(x, 128, act="relu") if VERSION < "2" else nn.Linear(128, 128)(x)]


def fluid_sequences(draw):
    feed, (x,) = declare(x=draw.sequences([3, 1, 2], 4))
    both = [layers.dynamic_gru(layers.fc(x, 6), 2, is_reverse=back) for back in (False, True)]
    return feed, [
        layers.concat(both, 1),
        layers.dynamic_gru(layers.fc(x, 6), 2, origin_mode=True),
        # Fluid adds an fc's bias to the LSTM's, in a variable that it then fails to save.
        layers.dynamic_lstm(layers.fc(x, 8, bias_attr=None if VERSION > "2" else False), 8)[0],
        layers.dynamic_lstm(layers.fc(x, 8, bias_attr=False), 8, use_peepholes=False)[0],
        layers.sequence_conv(x, 3, act="relu"),
        layers.fc(layers.fc(x, 3, act="relu"), 2, act="relu"),
    ]


def classifier(draw):
    """What the quantisers are given."""
    feed, (x,) = declare(x=draw.floats(4, 3, 6, 6))
    static = paddle.static.nn if VERSION > "2" else layers
    stem = static.conv2d(x, 4, 3, padding=1, act="relu")
    y = static.batch_norm(static.conv2d(stem, 4, 3, padding=1, groups=4, bias_attr=False))
    y = static.conv2d(y + stem, 4, 1, act="relu")
    y = F.avg_pool2d(y, 3, 3) if VERSION > "2" else layers.pool2d(y, 3, "avg", 3)
    return feed, [static.fc(y, 3)]


def residual(draw):
    feed, (x,) = declare(x=draw.floats(4, 3, 6, 6))
    conv = paddle.static.nn.conv2d
    stem = conv(x, 4, 1)
    y = F.relu(conv(conv(stem, 4, 3, padding=1, act="relu"), 4, 1) + stem)
    return feed, [F.hardswish(conv(y, 2, 3))]


def pooled(draw):
    feed, (x,) = declare(x=draw.floats(4, 3, 6, 6))
    conv = paddle.static.nn.conv2d
    y = F.avg_pool2d(conv(x, 4, 1, act="relu"), 2)
    y = F.max_pool2d(conv(y, 4, 1), 2, 1)
    return feed, [conv(y, 2, 1)]


def joined(draw):
    feed, (x,) = declare(x=draw.floats(4, 3, 6, 6))
    conv = paddle.static.nn.conv2d
    y = paddle.concat([conv(x, 2, 1, act="relu"), conv(x, 2, 3, padding=1, act="relu")], 1)
    return feed, [conv(y, 2, 3).transpose([0, 2, 3, 1])]


def stacked(draw):
    feed, (x,) = declare(x=draw.floats(4, 3, 6))
    y = nn.Linear(4, 4)(F.relu(nn.Linear(6, 4)(x)))
    z = nn.Linear(6, 4)(x).transpose([0, 2, 1])
    return feed, [nn.Linear(3, 2)(paddle.matmul(y, z))]


def table(draw):
    feed, (ids,) = declare(ids=draw.ints(3, 1))
    return feed, [layers.fc(layers.embedding(ids, [10, 4]), 2)]


def randomize(program, scope, draw):
    """Replace the initial values, whose ones and zeros would hide a term that is left out."""
    for variable in sorted(program.global_block().all_parameters(), key=lambda each: each.name):
        is_variance = "batch_norm" in variable.name and variable.name.endswith(".w_2")
        values = draw.floats(*variable.shape, low=0.5 if is_variance else -1.0)
        if values.size > 10000:  # few distinct values, so that the fixture stays small
            values = np.resize(values.ravel()[:131], values.shape)
        scope.find_var(variable.name).get_tensor().set(values, fluid.CPUPlace())
