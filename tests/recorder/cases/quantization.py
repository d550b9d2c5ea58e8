import numpy as np

from tests.recorder import FLUID, PADDLE_2, Op, Steps, case


def positive(draw, size=1):
    return draw.floats(size, low=0.5)


def averages(draw):
    state = {"OutAccum": "InAccum", "OutState": "InState"}
    return {"InAccum": positive(draw), "InState": positive(draw), "state": state}


@case
def largest_magnitudes(draw):
    x, later = draw.floats(3, 2, 2), {"paddle": PADDLE_2, "bit_length": draw.int(3, 9)}
    yield Op("fake_quantize_abs_max", X=draw.sequences([2, 3], 2))
    yield Op("fake_quantize_abs_max", X=np.zeros(3, "float32"), round_type=0, **later)
    yield Op("fake_quantize_dequantize_abs_max", X=x, grad="X", **later)
    yield Op("fake_channel_wise_quantize_abs_max", X=x, bit_length=4)
    yield Op("fake_channel_wise_quantize_abs_max", X=x, quant_axis=1, **later)
    yield Op("fake_channel_wise_quantize_dequantize_abs_max", X=x, quant_axis=1, grad="X", **later)


@case
def moving_averages(draw):
    x = draw.sequences([2, 3], 2)
    for op, paddle, grad in [
        ("fake_quantize_moving_average_abs_max", FLUID, ""),
        ("fake_quantize_dequantize_moving_average_abs_max", PADDLE_2, "X"),
    ]:
        yield Op(op, X=x, InScale=positive(draw), grad=grad, paddle=paddle, **averages(draw))
        yield Op(op, X=x, InScale=positive(draw), is_test=True, outputs="Out")
    yield Op("moving_average_abs_max_scale", X=x, moving_rate=0.7, **averages(draw))


@case
def windows(draw):
    def build(fluid):
        x, block = fluid.data("x", [4]), fluid.default_main_program().global_block()
        scale = fluid.layers.create_global_var([1], 0.001, "float32", True, name="scale")
        window = fluid.layers.create_global_var([3], 0, "float32", True, name="window")
        step, y = fluid.layers.autoincreased_step_counter(), block.create_var(dtype="float32")
        block.append_op(
            type="fake_quantize_range_abs_max",
            inputs={"X": x, "InScale": scale, "Iter": step},
            outputs={"Out": y, "OutScale": scale, "OutScales": window},
            attrs={"window_size": 3},
        )
        return [y, scale]

    yield Steps(build, [{"x": draw.floats(4) * size} for size in (1, 9, 2, 1, 1, 0.1, 5)])


@case
def restoring(draw):
    levels = draw.ints(3, 2, low=-127, high=128, dtype="int8")
    x = levels.astype("float32")
    yield Op("dequantize_abs_max", X=levels, Scale=positive(draw), max_range=127.0)
    yield Op("fake_dequantize_max_abs", X=x, Scale=positive(draw), max_range=127.0)
    yield Op("dequantize_log", X=levels, Dict=draw.floats(128))
    yield Op("dequantize_log", X=levels, Dict=draw.floats(128), paddle=PADDLE_2)
    op = "fake_channel_wise_dequantize_max_abs"
    yield Op(op, X=x, Scales=[positive(draw, 2), positive(draw)], quant_bits=[8, 4])
    yield Op(op, X=x, Scales=[positive(draw, 2)], quant_axis=1, paddle=PADDLE_2)


@case
def linear(draw):
    halves = np.array([[-9, -2.5, 0.5], [1.5, 2.5, 9]], "float32")
    options = {"ZeroPoint": np.zeros(1, "float32"), "paddle": PADDLE_2, "bit_length": 3}
    unit = np.array([3], "float32")
    for rounding in (0, 1):
        yield Op(
            "quantize_linear", X=halves, Scale=unit, quant_axis=-1, round_type=rounding, **options
        )
    x = draw.floats(2, 3)
    yield Op("quantize_linear", X=x, Scale=positive(draw, 3), quant_axis=1, **options)
    yield Op("quantize_linear", X=x, Scale=unit, quant_axis=-1, only_observer=True, **options)
    training = {"is_test": False, "outputs": "Y OutScale", **averages(draw)}
    yield Op("quantize_linear", X=x, Scale=unit, quant_axis=-1, **training, **options)
    levels = draw.ints(2, 3, low=-3, high=4, dtype="int8")
    yield Op("dequantize_linear", X=levels, Scale=positive(draw, 2), **options)
    yield Op("dequantize_linear", X=halves, Scale=positive(draw), quant_axis=-1, **options)
