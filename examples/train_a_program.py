"""Train one Fluid program twice: with an executor, as Fluid does, and as a pure JAX step."""

import jax
import numpy as np

import fluidjax
from fluidjax import demo, fluid

BATCH, EPOCHS = 32, 5

main, startup = fluid.Program(), fluid.Program()
main.random_seed = startup.random_seed = 1
with fluid.program_guard(main, startup):
    image = fluid.data("image", [None, 1, 8, 8])
    label = fluid.data("label", [None, 1], "int64")
    hidden = fluid.layers.dropout(fluid.layers.fc(image, 64, act="relu"), 0.1)
    logits = fluid.layers.fc(hidden, 10)
    loss = fluid.layers.mean(fluid.layers.softmax_with_cross_entropy(logits, label))
    fluid.optimizer.Adam(fluid.layers.cosine_decay(0.01, 45, EPOCHS)).minimize(loss)

data = np.load(demo.DATA)
images = data["train_images"].reshape(-1, BATCH, 1, 8, 8)
labels = data["train_labels"].reshape(-1, BATCH, 1)

# Fluid's way: the state lives in a scope, and each run changes it.
executor = fluid.Executor()
executor.run(startup)
for epoch in range(EPOCHS):
    feeds = ({"image": x, "label": y} for x, y in zip(images, labels, strict=True))
    losses = [executor.run(main, feed, [loss])[0] for feed in feeds]
    print(f"executor, epoch {epoch}: loss {np.mean(losses):.4f}")

# JAX's way: the state goes in and comes out, so a whole epoch is one compiled loop.
step = fluidjax.TrainStep(main, [loss])
train_epoch = jax.jit(lambda state, batches: jax.lax.scan(step, state, batches), donate_argnums=0)
state = step.init(startup)
for epoch in range(EPOCHS):
    state, [losses] = train_epoch(state, {"image": images, "label": labels})
    print(f"lax.scan, epoch {epoch}: loss {np.mean(losses):.4f}")
