"""Ratings as the cosine between a user and a film, which has lists of genres and title words."""

import paddle.fluid as fluid
from common import train
from paddle.fluid import layers


def embedded(name, count, lod_level=0):
    inputs.append(fluid.data(name, [None, 1], "int64", lod_level))
    return layers.embedding(inputs[-1], [count, 8], is_sparse=True)


def tower(*parts):
    return layers.fc(layers.concat(list(parts), axis=1), 12, act="tanh")


inputs = []
user = tower(embedded("user", 6), embedded("age", 3))
film = tower(
    embedded("film", 9),
    layers.sequence_pool(embedded("genres", 4, 1), "sum"),
    fluid.nets.sequence_conv_pool(embedded("title", 30, 1), 8, 3, act="tanh", pool_type="sum"),
)
rating = fluid.data("rating", [None, 1])
loss = layers.mean(layers.square_error_cost(layers.scale(layers.cos_sim(user, film), 5.0), rating))


def review(random):
    who, what = random.randint(6), random.randint(9)
    genres = random.randint(4, size=random.randint(1, 3))
    title = random.randint(30, size=random.randint(2, 5))
    return who, who % 3, what, genres, title, [1.0 + (who + what) % 5]


train(loss, fluid.optimizer.SGD(0.02), [*inputs, rating], review)
