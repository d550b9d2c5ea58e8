"""Making, reshaping, joining and padding tensors."""

import functools

import numpy as np

from tests.recorder import PADDLE_2, Op, case

Op2 = functools.partial(Op, paddle=PADDLE_2)


def scalars(*values):
    return [np.int32([value]) for value in values]


@case
def constants(draw):
    x = draw.ragged(draw.floats(5, 2), [1, 2], [2, 0, 3])
    yield Op("fill_constant", shape=[2], dtype=3, value=9e15, str_value="9007199254740993")
    yield Op("fill_constant", ShapeTensorList=scalars(2, 1), ValueTensor=draw.floats(1))
    yield Op2("fill_constant", shape=[], value=0.0, str_value="-inf")
    yield Op2("empty", ShapeTensor=np.int64([2, 3]), dtype=2, random="Out")
    yield Op("fill_constant_batch_size_like", Input=x, shape=[-1, 3], value=2.0)
    yield Op("fill_constant_batch_size_like", Input=x, shape=[2, -1], output_dim_idx=1, value=2.0)
    yield Op("fill_zeros_like", X=x)
    yield Op("fill_zeros_like2", X=x)
    yield Op("fill_any_like", X=x, value=2.5)
    yield Op2("fill_any_like", X=x.array, value=2.5, dtype=3)
    yield Op2("fill_any", X=x.array, value=2.5)
    yield Op("fill", shape=[2, 1], value=[1.5, 2.0], dtype=draw.choice(3, 6))
    yield Op("assign_value", shape=[1, 2], dtype=3, int64_values=[2**40, 3])
    yield Op2("assign_value", shape=[2], dtype=0, bool_values=[1, 0])
    yield Op("assign", X=x, grad="X")
    yield Op("assign", X=draw.sparse(4, 3, 2))
    yield Op2("share_data", X=x.array)
    for name, slot in [("shape", "Input"), ("size", "Input"), ("is_empty", "X")]:
        yield Op(name, **{slot: x})
        yield Op2(name, **{slot: x.array[:0]})


@case
def progressions(draw):
    start, stop, (four,) = np.float32([0.5]), np.float32([draw.float(1, 3)]), scalars(4)
    yield Op("range", Start=start, End=stop, Step=np.float32([0.3]))
    yield Op2("range", Start=np.int64([7]), End=np.int64([-1]), Step=np.int64([-3]))
    yield Op("linspace", Start=start, Stop=stop, Num=four)
    yield Op2("linspace", Start=start, Stop=stop * 9, Num=four, dtype=2)
    yield Op2("logspace", Start=start, Stop=stop, Num=four, Base=np.float32([2]), dtype=5)
    yield Op("meshgrid", X=[draw.floats(2), draw.floats(3)], outputs="Out*2", grad="X")
    ids = draw.ragged(draw.ints(3, 1, high=4), [2, 1])
    yield Op("one_hot", X=ids, depth_tensor=four)
    yield Op("one_hot_v2", X=ids, depth=2, allow_out_of_range=True)


@case
def rearranging(draw):
    x = draw.sequences([3, 0, 2], 1, 6)
    for shape in [[0, 3, -1], [-1, 6], [-1, 5], [5, 2, 3]]:
        yield Op("reshape2", X=x, shape=shape, grad="X")
    yield Op("reshape", X=x.array, Shape=np.int32([-1, 2]), shape=[3, 10], grad="X")
    yield Op2("reshape2", X=x.array, ShapeTensor=scalars(0, -1), grad="X")
    yield Op("flatten", X=x, axis=0, grad="X")
    yield Op("flatten2", X=x, axis=draw.int(1, 3), grad="X")
    yield Op2("flatten_contiguous_range", X=x.array, start_axis=0, stop_axis=-2, grad="X")
    yield Op2("flatten_contiguous_range", X=draw.floats(), start_axis=0, stop_axis=-1)
    yield Op("squeeze", X=x, grad="X")
    yield Op("squeeze2", X=x, axes=[-2], grad="X")
    yield Op("squeeze2", X=draw.floats(1, 1))
    yield Op2("squeeze2", X=draw.floats(1, 2), axes=[0, 1], grad="X")
    yield Op("unsqueeze", X=x, axes=[0, 0], grad="X")
    yield Op("unsqueeze2", X=x, axes=[-1, 1], grad="X")
    yield Op2("unsqueeze2", X=draw.floats(), AxesTensor=np.int32([0, -1]))
    yield Op("transpose", X=x, axis=[2, 0, 1], grad="X")
    yield Op("transpose2", X=x, axis=[0, 2, 1], grad="X")
    yield Op("flip", X=x, dims=[draw.choice(0, -1)], grad="X")
    yield Op2("flip", X=x.array, axis=[0, -1], grad="X")
    yield Op("reverse", X=x, axis=[draw.choice(0, 2)], grad="X")
    yield Op("roll", X=x, shifts=[1, -8], dims=[0, -1], grad="X")
    yield Op2("roll", X=x.array, ShiftsTensor=np.int64([4]), grad="X")


@case
def repeating(draw):
    x = draw.sequences([1, 1], 1, 2)
    yield Op("expand", X=x, expand_times=[1, 2, 2], grad="X")
    yield Op("expand", X=x, expand_times=[2, 1, 1], grad="X")
    x = x.array
    yield Op("expand_as", X=x, target_tensor=draw.floats(4, 2, 2), grad="X")
    yield Op2("tile", X=x, repeat_times=draw.choice([2], [2, 1, 2, 1]), grad="X")
    yield Op2("expand_v2", X=x, expand_shapes_tensor=scalars(2, -1, 3, 2), grad="X")
    yield Op2("expand_as_v2", X=x, Y=draw.floats(2, 3, 2), target_shape=[2, 3, 2], grad="X")
    yield Op2("broadcast_tensors", X=[x, draw.floats(3, 1)], outputs="Out*2", grad="X")


@case
def joining(draw):
    x, y = draw.sequences([2, 0, 1], 4), draw.sequences([1, 1], 4)
    nested = draw.ragged(x.array, [2, 1], [2, 0, 1])
    yield Op("concat", X=[x, draw.floats(3, 1), x], axis=-1, grad="X")
    yield Op("concat", X=[x, y], grad="X")
    yield Op("concat", X=[nested, nested])
    yield Op("concat", X=[x.array, x.array[:0], y], AxisTensor=np.int32([0]))
    yield Op("split", X=x, sections=[1, -1], axis=1, outputs="Out*2", grad="X")
    yield Op("split", X=x, num=3, outputs="Out*3", grad="X")
    yield Op("stack", X=[x, x.array * 2], axis=draw.choice(1, -1), grad="X")
    yield Op("unstack", X=x, axis=1, num=4, outputs="Y*4", grad="X")
    yield Op("unbind", X=x.array, axis=0, outputs="Out*3", grad="X")
    yield Op("unstack", X=draw.floats(2), num=2, outputs="Y*2")
    yield Op2("unstack", X=draw.floats(2), num=2, outputs="Y*2", grad="X")
    yield Op("partial_concat", X=[x, x.array * 2], start_index=-3, length=2, grad="X")
    yield Op("partial_sum", X=[x, x.array * 2], start_index=1, grad="X")


@case
def borders(draw):
    x, image = draw.sequences([2, 1], 2), draw.floats(1, 3, 3, 3)
    yield Op("pad", X=x, paddings=[0, 0, 1, 2], pad_value=0.5, grad="X")
    yield Op("pad", X=x, paddings=[1, 1, 1, 0])
    yield Op("pad_constant_like", X=draw.floats(4, 3), Y=x.array, pad_value=2.0, grad="Y")
    for mode in ["constant", "reflect", "edge"]:
        layout = draw.choice("NCHW", "NHWC")
        yield Op("pad2d", X=image, paddings=[0, 1, 2, 1], mode=mode, data_format=layout, grad="X")
    for mode in ["constant", "reflect", "replicate", "circular"]:
        options = {"mode": mode, "value": 0.5, "data_format": draw.choice("NCDHW", "NDHWC")}
        volume = draw.floats(1, 2, 2, 2, 2)
        yield Op2("pad3d", X=volume, paddings=[1, 0, 0, 1, 1, 1], grad="X", **options)


@case
def negative_borders(draw):
    volume = draw.floats(1, 1, 1, 3, 4)
    for mode in ["constant", "reflect", "replicate", "circular"]:
        yield Op2("pad3d", X=volume, paddings=[-1, 2, 1, -1, 0, 0], mode=mode, grad="X")
