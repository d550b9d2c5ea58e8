"""Slicing, indexing, sorting and selecting."""

import functools

import numpy as np

from tests.recorder import PADDLE_2, Op, Steps, case

Op2 = functools.partial(Op, paddle=PADDLE_2)


def scalars(*values):
    return [np.int32([value]) for value in values]


@case
def slicing(draw):
    x = draw.sequences([2, 1], 5)
    read = {"Input": x, "grad": "Input"}
    yield Op("slice", axes=[1], starts=[-4], ends=[99], **read)
    yield Op("slice", axes=[0], starts=[1], ends=[-1], **read)
    index = {"StartsTensorList": scalars(-1), "EndsTensorList": scalars(0), "infer_flags": [-1]}
    yield Op("slice", axes=[1], starts=[-1], ends=[-1], decrease_axis=[1], **index, **read)
    backwards = {"axes": [1], "starts": [4], "strides": [-2], "infer_flags": [1]}
    yield Op("strided_slice", ends=[-1], **backwards, **read)
    read["Input"] = x = x.array
    yield Op2("strided_slice", ends=[draw.choice(-1, -4, 1)], **backwards, **read)
    yield Op2("slice", axes=[0, 1], starts=[1, 2], ends=[2, 3], decrease_axis=[0, 1], **read)
    yield Op2("slice", axes=[1], starts=[3], ends=[3], Input=x)
    yield Op("crop", X=x, Y=draw.floats(2, 2), Offsets=np.int32([1, 2]), grad="X")
    yield Op("crop_tensor", X=x, shape=[2, -1], offsets=[0, 2], grad="X")
    block = {"axes": [0, 1], "starts": [1, 4], "ends": [2, 0], "steps": [1, -2]}
    value = {"ValueTensor": draw.floats(2), "grad": "Input ValueTensor"}
    yield Op2("set_value", Input=x, decrease_axes=[0], **block, **value)
    yield Op2("set_value", Input=x, values=[1.5, 2.5], shape=[2], none_axes=[0], **block)
    column = {"StartsTensorList": scalars(2), "EndsTensorList": scalars(3), "decrease_axes": [1]}
    yield Op2("set_value", Input=x, ValueTensor=draw.floats(3), axes=[1], steps=[1], **column)


@case
def slicing_tensor_arrays(draw):
    def build(paddle):
        x = paddle.static.data("x", [2])
        array = paddle.tensor.create_array("float32", [x, x * 2, x * 3])
        tail = array[1:]
        return [array[-1], paddle.tensor.array_read(tail, paddle.zeros([1], "int64"))]

    yield Steps(build, [{"x": draw.floats(2)}], paddle=PADDLE_2)


@case
def reading(draw):
    x, index = draw.floats(4, 3), draw.ints(5, high=3)
    yield Op("gather", X=x, Index=draw.ragged(index[:, None], [2, 3]), grad="X")
    yield Op2("gather", X=x, Index=index, Axis=np.int32([1]))
    yield Op2("gather", X=x, Index=index, grad="X")
    yield Op("gather", X=draw.ragged(x, [1, 3]), Index=index, overwrite=False, grad="X")
    yield Op2("gather", X=x, Index=draw.ints(high=3), axis=1)
    yield Op("index_select", X=draw.ragged(x, [1, 3]), Index=index, dim=1, grad="X")
    yield Op2("index_select", X=x, Index=index, grad="X")
    yield Op("gather_nd", X=x, Index=draw.ints(2, 2, 1, high=3), grad="X")
    yield Op2("gather_nd", X=x, Index=np.int64([3, 2]), grad="X")
    yield Op("index_sample", X=x, Index=draw.ints(4, 2, high=3), grad="X")
    yield Op2("take_along_axis", Input=x, Index=draw.ints(2, 3, high=4), Axis=0, grad="Input")
    yield Op2("repeat_interleave", X=x, Repeats=2, dim=1, grad="X")
    yield Op2("repeat_interleave", X=x, RepeatsTensor=np.int64([2, 0, 1, 3]), grad="X")
    yield Op("where", Condition=x > 0, X=draw.ragged(x, [1, 3]), Y=x * 2, grad="X Y")
    yield Op("multiplex", X=[x, x * 2], Ids=draw.ints(4, 1, high=2, dtype="int32"), grad="X")
    yield Op("shard_index", X=draw.ints(6, 1), index_num=10, nshards=3, shard_id=1)


@case
def writing(draw):
    x, ids, updates = draw.floats(4, 2), np.int64([2, 0, 2]), draw.floats(3, 2)
    for overwrite in [True, False]:
        yield Op("scatter", X=x, Ids=ids, Updates=updates, overwrite=overwrite, grad="Updates")
    yield Op2("scatter", X=x, Ids=ids, Updates=updates, grad="X Updates")
    yield Op("scatter_nd_add", X=x, Index=ids[:, None], Updates=updates, grad="X Updates")
    yield Op2("index_add", X=x, Index=ids, AddValue=updates, grad="X AddValue")
    pairs = [ids, np.int64([-1, 0, 0])]
    yield Op2("index_put", x=x, indices=pairs, value=draw.floats(3), grad="x value")
    yield Op2("index_put", x=x, indices=[x > 0], value=draw.floats(1), accumulate=True)
    yield Op2("index_put", x=x, indices=[np.array([True, False, True, True])], value=updates)
    put = {"Input": x, "Index": np.int64([[0, 1], [0, 3], [2, 1]]), "Value": updates, "Axis": 0}
    yield Op2("put_along_axis", **put)
    yield Op2("put_along_axis", Reduce="add", grad="Input Value", **put)
    for reduce in ["mul", "mean", "amax", "amin"]:
        yield Op2("put_along_axis", Reduce=reduce, Include_self=draw.bool(), **put)


@case
def sorting(draw):
    x, tied = draw.sequences([2, 1], 5), np.float32([[2, 1, 2, 3, 1], [0, 4, 4, 4, 0]])
    yield Op("top_k", X=x, k=2, grad="X")
    yield Op("top_k", X=x.array, K=np.int32([3]))
    yield Op2("top_k_v2", X=x.array, k=2, axis=0, largest=draw.bool(), grad="X")
    yield Op2("top_k_v2", X=np.int64([3, -(2**63), 5]), k=2, largest=False)
    yield Op("argsort", X=x, axis=draw.choice(0, 1), grad="X")
    yield Op("argsort", X=tied, descending=True)
    for name in ["arg_max", "arg_min"]:
        yield Op(name, X=x, axis=1, keepdims=draw.bool())
        yield Op2(name, X=tied, axis=0, flatten=True, keepdims=draw.bool(), dtype=2)
    yield Op("arg_max", X=tied[0], axis=0)
    yield Op2("kthvalue", X=x.array, k=2, axis=draw.choice(0, -1), keepdim=draw.bool(), grad="X")
    yield Op2("mode", X=tied, grad="X")
    yield Op2("nanmedian", X=np.where(x.array > 0.5, np.nan, x.array), axis=[1], keepdim=False)
    bounds = np.sort(tied)
    yield Op2("searchsorted", SortedSequence=bounds, Values=tied, right=draw.bool())


@case
def selecting(draw):
    x, ints = draw.floats(3, 4), draw.ints(9, high=4)
    yield Op("where_index", Condition=x > 0)
    yield Op2("masked_select", X=x, Mask=x[0] > x[0].min(), grad="X")
    yield Op("unique", X=ints, dtype=2)
    yield Op("unique_with_counts", X=ints, dtype=3)
    flags = {"return_inverse": True, "return_counts": True, "dtype": 3}
    every = {"is_sorted": True, "return_index": True, "outputs": "Out Indices Index Counts"}
    yield Op2("unique", X=ints, **flags, **every)
    yield Op2("unique", X=draw.ints(2, 6, high=2), axis=[1], **flags, **every)
    yield Op2("unique_consecutive", X=ints, outputs="Out Index Counts", **flags)
    yield Op2("bincount", X=ints, Weights=draw.choice(None, draw.floats(9)), minlength=6)
    yield Op2("histogram", X=x, bins=3)
    yield Op2("histogram", X=ints, bins=2, min=1, max=3)
    yield Op2("bincount", X=ints, Weights=draw.ints(9, dtype="int32"))


@case
def random(draw):
    """Only shapes and dtypes can be compared. tests/ops/test_random.py checks distributions."""
    x, seed = draw.sequences([2, 1], 4, low=0.1), np.int64([7])
    for name in ["uniform_random", "gaussian_random", "truncated_gaussian_random"]:
        yield Op(name, shape=[2, 3], random="Out")
    for name in ["uniform_random_batch_size_like", "gaussian_random_batch_size_like"]:
        yield Op(name, Input=x, shape=[-1, 2], random="Out")
    yield Op("randint", ShapeTensor=np.int64([2, 2]), low=0, high=5, random="Out")
    yield Op("randperm", n=4, dtype=2, random="Out")
    yield Op("sampling_id", X=x, random="Out")
    yield Op("seed", seed=5)
    yield Op("random_crop", X=x.array, Seed=seed, shape=[2], random="Out")
    yield Op("shuffle_batch", X=x, Seed=seed, random="Out ShuffleIdx SeedOut X@GRAD", grad="X")
    for name in ["bernoulli", "poisson", "exponential", "gumbel_softmax"]:
        yield Op2(name, X=x.array, random="Out")
    yield Op2("dirichlet", Alpha=x.array, random="Out")
    yield Op2("multinomial", X=x.array, num_samples=2, random="Out")
    yield Op2("rrelu", X=x.array - 0.5, is_test=True)
    yield Op("dropout", X=x, outputs="Out Mask", random="Out Mask X@GRAD", grad="X")
    yield Op("dropout", X=x, dropout_prob=0.3, is_test=True)
    upscale = {"X": x.array, "dropout_implementation": "upscale_in_train", "grad": "X"}
    yield Op("dropout", dropout_prob=1.0, **upscale)
    yield Op2("dropout", dropout_prob=np.float32([0]), **upscale)
    yield Op2("dropout_nd", axis=[1], outputs="Out Mask", random="Out Mask X@GRAD", **upscale)
    yield Op2("dropout_nd", axis=[0], dropout_prob=0.0, outputs="Out Mask", **upscale)
    yield Op2("dropout_nd", X=x.array, axis=[0], dropout_prob=0.3, is_test=True)
