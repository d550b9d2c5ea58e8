"""Some of the benchmarked networks as a JAX user would write them: the yardstick on a GPU.

Each function takes `weights`, which hands out the next parameter of a given shape.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax


def dense(weights, x, width):
    return x @ weights(x.shape[-1], width) + weights(width)


def conv_bn(weights, x, channels, size, stride=1, training=False):
    kernel, padding = weights(size, size, x.shape[-1], channels), [(size // 2, size // 2)] * 2
    layouts = ("NHWC", "HWIO", "NHWC")
    x = lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layouts)
    x = jax.nn.standardize(x, (0, 1, 2)) if training else x
    return x * weights(channels) + weights(channels)


def residual(weights, x, branch, stride, training=False):
    if x.shape != branch.shape:
        x = conv_bn(weights, x, branch.shape[-1], 1, stride, training)
    return jax.nn.relu(x + branch)


def layer_norm(weights, x):
    return jax.nn.standardize(x) * weights(x.shape[-1]) + weights(x.shape[-1])


def encoder(weights, x, depth, heads):
    width = x.shape[-1]
    for _ in range(depth):
        q, k, v = (dense(weights, x, width).reshape(*x.shape[:2], heads, -1) for _ in "qkv")
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * (width // heads) ** -0.5
        mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape)
        x = layer_norm(weights, x + dense(weights, mixed, width))
        hidden = jax.nn.gelu(dense(weights, x, 4 * width), approximate=False)
        x = layer_norm(weights, x + dense(weights, hidden, width))
    return x


def resnet50(weights, batch):
    x = jax.nn.relu(conv_bn(weights, batch["image"].transpose(0, 2, 3, 1), 64, 7, 2))
    x = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    for stage, blocks in enumerate([3, 4, 6, 3]):
        for block in range(blocks):
            width, stride = 64 << stage, 2 if stage and not block else 1
            y = jax.nn.relu(conv_bn(weights, x, width, 1))
            y = jax.nn.relu(conv_bn(weights, y, width, 3, stride))
            x = residual(weights, x, conv_bn(weights, y, 4 * width, 1), stride)
    return dense(weights, x.mean((1, 2)), 1000)


def bert(weights, batch):
    x = weights(30522, 768)[batch["words"][..., 0]] + weights(512, 768)[batch["places"][..., 0]]
    return encoder(weights, layer_norm(weights, x), depth=4, heads=12)


def mlp(weights, batch):
    x = jax.nn.relu(dense(weights, batch["x"], 200))
    return dense(weights, jax.nn.relu(dense(weights, x, 200)), 10)


def resnet20(weights, batch):
    x = jax.nn.relu(conv_bn(weights, batch["image"].transpose(0, 2, 3, 1), 16, 3, 1, True))
    for stage in range(3):
        for block in range(3):
            width, stride = 16 << stage, 2 if stage and not block else 1
            y = jax.nn.relu(conv_bn(weights, x, width, 3, stride, True))
            x = residual(weights, x, conv_bn(weights, y, width, 3, 1, True), stride, True)
    return dense(weights, x.mean((1, 2)), 10)


def transformer(weights, batch):
    x = encoder(weights, weights(4000, 256)[batch["words"][..., 0]], depth=2, heads=4)
    return dense(weights, x, 4000).reshape(-1, 4000)


NETWORKS = {
    "resnet50": (resnet50, None),
    "bert": (bert, None),
    "mlp": (mlp, optax.adam(1e-3)),
    "resnet20": (resnet20, optax.sgd(0.01, 0.9)),
    "transformer": (transformer, optax.adam(1e-4)),
}


def runner(name, example):
    """A function from a NumPy batch to a NumPy result, which trains if the network does."""
    (network, optimizer), params, rng = NETWORKS[name], [], np.random.default_rng(0)

    def draw(*shape):
        params.append(0.05 * rng.standard_normal(shape, "float32"))
        return jnp.zeros(shape)

    def apply(params, batch):
        supply = iter(params)
        with jax.default_matmul_precision("highest"):
            return network(lambda *shape: next(supply), batch)

    def loss(params, batch):
        logits, labels = apply(params, batch), batch["label"][:, 0]
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    def step(state, batch):
        value, gradients = jax.value_and_grad(loss)(state[0], batch)
        updates, memory = optimizer.update(gradients, state[1])
        return (optax.apply_updates(state[0], updates), memory), value

    jax.eval_shape(lambda batch: network(draw, batch), example)
    params = jax.device_put(params)
    if optimizer is None:
        infer = jax.jit(apply)
        return lambda batch: np.array(infer(params, batch))
    state, train = (params, optimizer.init(params)), jax.jit(step, donate_argnums=0)

    def run(batch):
        nonlocal state
        state, value = train(state, batch)
        return np.array(value)

    return run
