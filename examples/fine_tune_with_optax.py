"""Teach the demo's inference model to read mirrored digits, and save it in Fluid's format.

python examples/fine_tune_with_optax.py [FOLDER]
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax

import fluidjax
from fluidjax import demo

BATCH, STEPS = 32, 200

model, data = fluidjax.load(demo.MODEL), np.load(demo.DATA)
images, labels = data["train_images"][..., ::-1], data["train_labels"]
optimizer = optax.adam(2e-3)


def accuracy(params):
    [probabilities] = model.apply(params, {"image": data["test_images"][..., ::-1]})
    return np.mean(probabilities.argmax(1) == data["test_labels"][:, 0])


def loss(weights, statistics, images, labels, key):
    [probabilities], updates = model.apply_training(weights | statistics, {"image": images}, key)
    likelihoods = jnp.take_along_axis(probabilities, labels, 1)
    return -jnp.log(likelihoods + 1e-9).mean(), statistics | updates


@jax.jit
def step(weights, statistics, optimizer_state, *batch):
    gradients, statistics = jax.grad(loss, has_aux=True)(weights, statistics, *batch)
    updates, optimizer_state = optimizer.update(gradients, optimizer_state)
    return optax.apply_updates(weights, updates), statistics, optimizer_state


weights = {name: model.params[name] for name in model.trainable_names}
statistics = {name: value for name, value in model.params.items() if name not in weights}
state = weights, statistics, optimizer.init(weights)
random = np.random.default_rng(0)
for key in jax.random.split(jax.random.key(0), STEPS):
    chosen = random.choice(len(images), BATCH, replace=False)
    state = step(*state, images[chosen], labels[chosen], key)

tuned = state[0] | state[1]
print(f"accuracy on mirrored digits: {accuracy(model.params):.1%}, then {accuracy(tuned):.1%}")
if len(sys.argv) > 1:
    model.save(sys.argv[1], tuned)
