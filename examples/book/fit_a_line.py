"""Linear regression, then prediction from the saved model."""

import tempfile

import numpy as np
import paddle.fluid as fluid
from common import train

x = fluid.data("x", [None, 13])
y = fluid.data("y", [None, 1])
prediction = fluid.layers.fc(x, 1)
loss = fluid.layers.mean(fluid.layers.square_error_cost(prediction, y))


def house(random):
    features = random.randn(13)
    return features, [features.dot(np.linspace(-1, 1, 13)) + 2]


executor = train(loss, fluid.optimizer.SGD(0.05), [x, y], house)

with tempfile.TemporaryDirectory() as folder:
    fluid.io.save_inference_model(folder, ["x"], [prediction], executor)
    with fluid.scope_guard(fluid.Scope()):
        program, _, fetches = fluid.io.load_inference_model(folder, executor)
        (price,) = executor.run(program, {"x": np.ones((1, 13), "float32")}, fetches)
print(f"price {price[0, 0]:.7f}")
