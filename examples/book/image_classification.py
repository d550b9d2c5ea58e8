"""A small ResNet, on noise in which one bright channel gives the class away."""

import paddle.fluid as fluid
from common import train


def convolution(x, filters, size, stride=1, act=None):
    x = fluid.layers.conv2d(x, filters, size, stride, padding=size // 2, bias_attr=False)
    return fluid.layers.batch_norm(x, act=act)


def residual_block(x, filters, stride):
    change = convolution(convolution(x, filters, 3, stride, "relu"), filters, 3)
    shortcut = x if stride == 1 else convolution(x, filters, 1, stride)
    return fluid.layers.elementwise_add(shortcut, change, act="relu")


image = fluid.data("image", [None, 3, 8, 8])
label = fluid.data("label", [None, 1], "int64")
features = residual_block(convolution(image, 4, 3, act="relu"), 8, 2)
pooled = fluid.layers.pool2d(features, pool_type="avg", global_pooling=True)
loss = fluid.layers.mean(fluid.layers.softmax_with_cross_entropy(fluid.layers.fc(pooled, 3), label))


def picture(random):
    pixels, colour = random.randn(3, 8, 8), random.randint(3)
    pixels[colour] += 1
    return pixels, colour


rate = fluid.layers.piecewise_decay([4], [0.1, 0.05])
optimizer = fluid.optimizer.Momentum(rate, 0.9, regularization=fluid.regularizer.L2Decay(1e-3))
train(loss, optimizer, [image, label], picture)
