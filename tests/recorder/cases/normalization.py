from tests.recorder import FLUID, PADDLE_2, Op, Steps, case

ALL = "X Scale Bias"


def affine(draw, size):
    return {"Scale": draw.floats(size), "Bias": draw.floats(size), "grad": ALL}


def batch_norm(draw, x, **options):
    statistics = {"Mean": draw.floats(3), "Variance": draw.floats(3, low=0.5)}
    options = {**affine(draw, 3), **statistics, "state": "Mean Variance", "outputs": "Y", **options}
    options["outputs"] += " ReserveSpace?"
    return Op("batch_norm", X=x, **options)


@case
def batches(draw):
    saved, keep = "Y SavedMean SavedVariance", draw.floats(1, low=0)
    yield batch_norm(draw, draw.floats(2, 3, 2, 2), outputs=saved, momentum=draw.float())
    yield batch_norm(draw, draw.floats(2, 2, 2, 3), data_layout="NHWC", MomentumTensor=keep)
    yield batch_norm(draw, draw.sequences([2, 0, 3], 3))
    yield batch_norm(draw, draw.floats(1, 3))
    yield batch_norm(draw, draw.floats(2, 3, 4), use_global_stats=True, epsilon=1e-3)
    yield batch_norm(draw, draw.floats(2, 3, 4), is_test=True, grad="")
    yield batch_norm(draw, draw.floats(2, 3, 2, 1, 2), outputs=saved, paddle=PADDLE_2)
    yield batch_norm(draw, draw.floats(4, 3), Scale=None, Bias=None, grad="", paddle=PADDLE_2)
    yield batch_norm(draw, draw.floats(2, 3, 2, 2), double=True, paddle=PADDLE_2)


@case
def in_place(draw):
    for activation in ("leaky_relu", "elu"):

        def build(fluid, activation=activation):
            x = fluid.layers.conv2d(fluid.data("x", [None, 2, 3, 3]), 3, 2, bias_attr=False)
            y = fluid.layers.inplace_abn(x, act=activation, act_alpha=0.2)
            loss = fluid.layers.mean(y * fluid.data("weight", [None, 3, 2, 2]))
            fluid.optimizer.SGD(0.1).minimize(loss)
            return [loss]

        feed = {"x": draw.floats(2, 2, 3, 3), "weight": draw.floats(2, 3, 2, 2)}
        yield Steps(build, [feed, feed])


@case
def samples(draw):
    moments = "Y Mean Variance"
    x = draw.floats(2, 4, 3, 2)
    yield Op("layer_norm", X=x, begin_norm_axis=2, outputs=moments, **affine(draw, 6))
    yield Op("layer_norm", X=draw.sequences([2, 3], 4), outputs="Y", **affine(draw, 4))
    yield Op("layer_norm", X=x, begin_norm_axis=3, outputs=moments, grad="X", paddle=PADDLE_2)
    yield Op("group_norm", X=x, groups=2, outputs=moments, **affine(draw, 4))
    yield Op("group_norm", X=x, groups=2, data_layout="NHWC", **affine(draw, 2))
    yield Op("group_norm", X=x[..., 0], groups=2, paddle=PADDLE_2, **affine(draw, 4))
    yield Op("instance_norm", X=x, outputs="Y SavedMean SavedVariance", **affine(draw, 4))
    yield Op("instance_norm", X=x[..., 0], grad="X", paddle=PADDLE_2)
    yield Op("instance_norm", X=x[:1, :1], double=True, **affine(draw, 1))


@case
def channels(draw):
    x = draw.floats(2, 4, 2, 3)
    yield Op("lrn", X=x, n=3, alpha=draw.float(), outputs="Out MidOut", grad="X")
    yield Op("lrn", X=x, alpha=0.3, data_format="NHWC", grad="X", paddle=PADDLE_2)
    yield Op("affine_channel", X=x, data_layout="NCHW", **affine(draw, 4))
    yield Op("affine_channel", X=x, **affine(draw, 3))


@case
def spectral(draw):
    for dim, paddle in [(0, FLUID), (1, PADDLE_2)]:
        weight = draw.floats(3, 3, 2)
        vectors = {"U": draw.floats(3), "V": draw.floats(6), "power_iters": draw.int(1, 4)}
        yield Op("spectral_norm", Weight=weight, dim=dim, grad="Weight", paddle=paddle, **vectors)


@case
def summaries(draw):
    for slot_dim, shifts in [(-1, False), (2, False), (2, True)]:

        def build(fluid, slot_dim=slot_dim, shifts=shifts):
            x = fluid.data("x", [None, 4], lod_level=1)
            x.stop_gradient = False
            y = fluid.layers.data_norm(
                x,
                name="norm",
                param_attr={"batch_size": 4.0, "batch_sum": 1.0, "batch_square": 3.0},
                slot_dim=slot_dim,
                enable_scale_and_shift=shifts,
            )
            fluid.optimizer.SGD(0.1).minimize(fluid.layers.mean(y * y + y))
            # With a scale, Fluid leaves the gradient of a hidden slot unset.
            return [y] if shifts else [y, "x@GRAD"]

        batches = [draw.sequences([2, 3], 4) for _ in range(2)]
        batches[0].array[1, 2] = batches[1].array[3, 0] = 0
        yield Steps(build, [{"x": x} for x in batches])
