import numpy as np

from tests.recorder import FLUID, PADDLE_2, Op, case

ADAM = "Moment1 Moment2"
POWERS = "Beta1Pow Beta2Pow"
RENAMED = {"SquaredAccumulator": "SquaredAccumOut", "LinearAccumulator": "LinearAccumOut"}


def step(draw, op, accumulators="", sparse=False, count=None, **options):
    """One update of a small table, or of `count` of them, in place."""

    def values(*shape, **limits):
        each = [draw.floats(*shape, **limits) for _ in range(count or 1)]
        return each if count else each[0]

    inputs = {"Param": values(5, 2), "LearningRate": values(1, low=0.1)}
    inputs["Grad"] = draw.sparse(5, 4, 2) if sparse else values(5, 2)
    for name in accumulators.split():
        inputs[name] = values(*[1] if name in POWERS else [5, 2], low=0.3, high=0.5)
    state = {RENAMED.get(name, name + "Out"): name for name in ["Param", *accumulators.split()]}
    return Op(op, **{**inputs, "state": state, **options})


@case
def descent(draw):
    for sparse in (False, True):
        yield step(draw, "sgd", sparse=sparse)
        yield step(draw, "momentum", "Velocity", sparse, mu=0.8, use_nesterov=draw.bool())
    decay = {"regularization_method": "l2_decay", "regularization_coeff": 0.1}
    yield step(draw, "momentum", "Velocity", mu=0.8, use_nesterov=True, paddle=PADDLE_2, **decay)
    decay = {"regularization_method": ["l2_decay", ""], "regularization_coeff": [0.1, 0.0]}
    yield step(draw, "merged_momentum", "Velocity", count=2, mu=0.8, paddle=PADDLE_2, **decay)
    lars = {"mu": 0.8, "lars_coeff": 0.5}
    yield step(draw, "lars_momentum", "Velocity", lars_weight_decay=0.1, **lars)
    lars.update(lars_weight_decay=[0.1, 0.2], epsilon=0.3, paddle=PADDLE_2)
    yield step(draw, "lars_momentum", "Velocity", count=2, **lars)
    yield step(draw, "proximal_gd", l1=0.3, l2=0.2)
    yield step(draw, "dpsgd", clip=0.5, sigma=0.0)


@case
def adams(draw):
    state = f"{ADAM} {POWERS}"
    for paddle in (FLUID, PADDLE_2):
        options = {"epsilon": 0.1, "paddle": paddle}
        yield step(draw, "adam", state, Beta1Tensor=draw.floats(1, low=0.5), **options)
        yield step(draw, "adam", state, sparse=True, lazy_mode=True, **options)
        yield step(draw, "adam", state, sparse=True, **options)
    yield step(draw, "adam", state, SkipUpdate=np.array([True]), paddle=PADDLE_2)
    yield step(draw, "adamw", state, with_decay=True, coeff=0.2, epsilon=0.1, paddle=PADDLE_2)
    yield step(draw, "merged_adam", state, count=2, epsilon=0.1, paddle=PADDLE_2)
    powers = {name: draw.floats(1, low=0.1, high=0.9) for name in POWERS.split()}
    yield step(draw, "lamb", ADAM, sparse=True, weight_decay=0.1, **powers)
    for decay in (0.0, 0.1):
        yield step(draw, "lamb", state, weight_decay=decay, paddle=PADDLE_2)
    yield step(draw, "adamax", "Moment InfNorm", Beta1Pow=powers["Beta1Pow"], epsilon=0.1)


@case
def adagrads(draw):
    for sparse in (False, True):
        yield step(draw, "adagrad", "Moment", sparse, epsilon=0.1)
        options = {"centered": sparse, "momentum": 0.5, "epsilon": 0.1}
        yield step(draw, "rmsprop", "Moment MeanSquare MeanGrad", sparse, **options)
    yield step(draw, "decayed_adagrad", "Moment", decay=0.7)
    yield step(draw, "proximal_adagrad", "Moment", l1=0.3, l2=0.2)
    yield step(draw, "adadelta", "AvgSquaredGrad AvgSquaredUpdate", LearningRate=None, rho=0.7)
    yield step(draw, "adadelta", "AvgSquaredGrad AvgSquaredUpdate", paddle=PADDLE_2)
    yield step(draw, "ftrl", " ".join(RENAMED), l1=0.3, l2=0.2, lr_power=-0.6)
    yield step(draw, "ftrl", " ".join(RENAMED), sparse=True, l1=0.1, paddle=PADDLE_2)


@case
def averaging(draw):
    for count, steps in [(1, 4), (3, 9), (1, 16383)]:
        sums = {f"in_sum_{number}": draw.floats(3) for number in (1, 2, 3)}
        counts = {"num_accumulates": count, "old_num_accumulates": 2, "num_updates": steps}
        inputs = {**sums, **{f"in_{name}": np.array([value]) for name, value in counts.items()}}
        yield Op(
            "average_accumulates",
            param=draw.floats(3),
            average_window=0.4,
            min_average_window=3,
            max_average_window=8,
            state={"out" + name[2:]: name for name in inputs},
            **inputs,
        )


@case
def loss_scaling(draw):
    for overflows in (False, True):
        grads, scale = [draw.floats(3), draw.floats(2, 2)], draw.floats(1, low=4, high=8)
        grads[1][0, 1] = np.inf if overflows else 0
        options = {"X": grads, "paddle": PADDLE_2}
        yield Op("check_finite_and_unscale", Scale=scale, outputs="Out*2 FoundInfinite", **options)
        yield Op(
            "update_loss_scaling",
            FoundInfinite=np.array([overflows]),
            PrevLossScaling=scale,
            InGoodSteps=draw.ints(1, high=2, dtype="int32"),
            InBadSteps=draw.ints(1, high=2, dtype="int32"),
            incr_every_n_steps=2,
            decr_every_n_nan_or_inf=2,
            incr_ratio=2.0,
            decr_ratio=0.5,
            state={
                "Out": "X",
                "LossScaling": "PrevLossScaling",
                "OutGoodSteps": "InGoodSteps",
                "OutBadSteps": "InBadSteps",
            },
            **options,
        )
