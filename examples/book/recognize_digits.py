"""A small LeNet, on noise in which one bright row gives the class away."""

import paddle.fluid as fluid
from common import train

image = fluid.data("image", [None, 1, 16, 16])
label = fluid.data("label", [None, 1], "int64")
features = image
for filters in (4, 8):
    features = fluid.nets.simple_img_conv_pool(features, filters, 3, 2, 2, act="relu")
chances = fluid.layers.fc(features, 10, act="softmax")
loss = fluid.layers.mean(fluid.layers.cross_entropy(chances, label))


def digit(random):
    pixels, number = random.rand(1, 16, 16), random.randint(10)
    pixels[0, number] += 2
    return pixels, number


train(loss, fluid.optimizer.Adam(0.01), [image, label], digit)
