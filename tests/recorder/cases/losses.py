import numpy as np

from tests.recorder import FLUID, PADDLE_2, Op, case

LENGTHS = [2, 0, 3]


def probabilities(draw, *shape):
    return draw.floats(*shape, low=0.05, high=0.95)


def binary(draw, *shape):
    return draw.ints(*shape, high=2, dtype="float32")


@case
def cross_entropies(draw):
    x, label = probabilities(draw, 5, 3), draw.ints(5, 1, high=3)
    rows = {"X": draw.ragged(x, LENGTHS), "Label": draw.ragged(label, LENGTHS), "grad": "X"}
    yield Op("cross_entropy", ignore_index=1, **rows)
    yield Op("cross_entropy", X=x, Label=probabilities(draw, 5, 3), soft_label=True, grad="X")
    yield Op("cross_entropy2", outputs="Y MatchX", ignore_index=2, **rows)
    yield Op("cross_entropy2", X=x, Label=label[:, 0], outputs="Y", grad="X")
    yield Op("bpr_loss", **rows)
    prior = probabilities(draw, 1, 3)
    yield Op("label_smooth", X=rows["X"], PriorDist=prior, epsilon=draw.float(), grad="X")
    yield Op("label_smooth", X=x, epsilon=draw.float(), grad="X", paddle=PADDLE_2)


@case
def softmaxes(draw):
    op, x = "softmax_with_cross_entropy", draw.floats(2, 3, 4)
    options = {"outputs": "Softmax Loss", "grad": "Logits"}
    label = draw.ints(2, 1, 4, high=3)
    rows = draw.sequences(LENGTHS, 4, low=-90, high=90)
    yield Op(op, Logits=rows, Label=draw.ints(5, 1, high=4), **options)
    yield Op(op, Logits=x, Label=probabilities(draw, 2, 3, 4), soft_label=True, axis=1, **options)
    options.update(axis=1, ignore_index=1, paddle=PADDLE_2)
    yield Op(op, Logits=x, Label=label.astype("int32"), **options)
    yield Op(op, Logits=probabilities(draw, 2, 3, 4), Label=label, use_softmax=False, **options)


@case
def sigmoids(draw):
    op, x, label = "sigmoid_cross_entropy_with_logits", draw.floats(5, 2), binary(draw, 5, 2)
    x[0, 0] = 0
    yield Op(op, X=draw.ragged(x, LENGTHS), Label=label, grad="X")
    yield Op(op, X=x, Label=label, normalize=True, ignore_index=0, grad="X")
    yield Op(op, X=x, Label=label, pos_weight=probabilities(draw, 5, 2), grad="X", paddle=PADDLE_2)
    x = np.array([[0, 1], [1, 0], *probabilities(draw, 3, 2)], "float32")
    yield Op("bce_loss", X=x, Label=label, grad="X")
    yield Op("log_loss", Predicted=x[:, :1], Labels=label[:, :1], epsilon=1e-3, grad="Predicted")
    label = np.array([[-2], [-1], [0.3], [1.6], [1.2]], "float32")
    x = np.array([*draw.floats(4, 1), [20]], "float32")
    yield Op("teacher_student_sigmoid_loss", X=x, Label=label, grad="X")


@case
def reduced(draw):
    for reduction, paddle in [("none", FLUID), ("mean", FLUID), ("sum", PADDLE_2)]:
        yield Op(
            "nll_loss",
            X=draw.floats(2, 3, 2, 2),
            Label=draw.ints(2, 2, 2, high=3),
            Weight=probabilities(draw, 3) if reduction != "sum" else None,
            ignore_index=1,
            reduction=reduction,
            grad="X",
            paddle=paddle,
        )
    for reduction, paddle in [("none", FLUID), ("batchmean", FLUID), ("mean", PADDLE_2)]:
        x, target = draw.floats(3, 4), draw.floats(3, 4)
        yield Op("kldiv_loss", X=x, Target=target, reduction=reduction, grad="X", paddle=paddle)


@case
def identities(draw):
    for reduction in (0, 1, 2):
        yield Op("identity_loss", X=draw.floats(2, 3), reduction=reduction, paddle=PADDLE_2)


@case
def distances(draw):
    x, y = draw.sequences(LENGTHS, 3), draw.floats(5, 3)
    weights = {"InsideWeight": draw.floats(5, 3), "OutsideWeight": draw.floats(5, 3)}
    yield Op("huber_loss", X=x, Y=y, delta=draw.float(0.2), outputs="Out Residual", grad="X Y")
    yield Op("smooth_l1_loss", X=x, Y=y, sigma=2.0, outputs="Out Diff", grad="X Y", **weights)
    yield Op("smooth_l1_loss", X=x.array, Y=y, grad="X Y")
    yield Op("squared_l2_distance", X=x, Y=y[:1], outputs="Out sub_result", grad="X Y")
    yield Op(
        "center_loss",
        X=x,
        Label=draw.ints(5, 1, high=3),
        Centers=draw.floats(4, 3),
        CenterUpdateRate=probabilities(draw, 1),
        cluster_num=4,
        need_update=True,
        state="Centers",
        grad="X",
    )


@case
def margins(draw):
    x, y, label = draw.floats(6, 1, low=-2, high=2), draw.floats(6, 1), binary(draw, 6, 1)
    yield Op("hinge_loss", Logits=x, Labels=label, grad="Logits")
    yield Op("modified_huber_loss", X=x, Y=label, outputs="Out IntermediateVal", grad="X")
    yield Op("rank_loss", Left=x, Right=y, Label=label, grad="Left Right")
    options = {"margin": 0.2, "outputs": "Out Activated", "grad": "X1 X2"}
    yield Op("margin_rank_loss", X1=x, X2=y, Label=2 * label - 1, **options)


@case
def noise_contrast(draw):
    for sampler in (0, 1, 2):
        custom = {
            "CustomDistProbs": probabilities(draw, 6) / 3,
            "CustomDistAlias": draw.ints(6, high=6, dtype="int32"),
            "CustomDistAliasProbs": probabilities(draw, 6),
        }
        yield Op(
            "nce",
            Input=draw.sequences(LENGTHS, 3) if sampler else draw.floats(5, 3),
            Label=draw.ints(5, 2, high=6),
            Weight=draw.floats(6, 3),
            Bias=draw.floats(6, 1),
            SampleWeight=probabilities(draw, 5) if sampler == 0 else None,
            num_total_classes=6,
            num_neg_samples=2,
            custom_neg_classes=[4, 1],
            sampler=sampler,
            is_sparse=sampler == 1,
            outputs="Cost SampleLogits SampleLabels",
            grad="Input Weight Bias",
            **(custom if sampler == 2 else {}),
        )


@case
def trees(draw):
    op, label = "hierarchical_sigmoid", draw.ints(5, 1, high=6)
    options = {"Label": label, "W": draw.floats(5, 3), "num_classes": 6, "outputs": "Out PreOut"}
    yield Op(op, X=draw.sequences(LENGTHS, 3), Bias=draw.floats(5, 1), grad="X W Bias", **options)
    nodes = np.array([[0, 2, -1], [0, 1, 3], [0, -1, -1], [0, 1, 3], [0, 2, -1]])
    paths = {"PathTable": nodes, "PathCode": np.where(nodes < 0, -1, draw.ints(5, 3, high=2))}
    yield Op(op, X=draw.floats(5, 3), is_sparse=True, grad="X W", **paths, **options)


@case
def sampled_softmax(draw):
    labels = draw.ints(3, 2, high=6)
    options = {"Logits": draw.floats(3, 6), "Labels": labels, "num_samples": 3}
    drawn = "Samples Probabilities SampledLogits"
    yield Op("sample_logits", outputs=f"{drawn} SampledLabels", random=drawn, **options)
    yield Op(
        "sample_logits",
        CustomizedSamples=np.hstack([labels, draw.ints(3, 3, high=6)]),
        CustomizedProbabilities=probabilities(draw, 3, 5),
        use_customized_samples=True,
        state={"Samples": "CustomizedSamples", "Probabilities": "CustomizedProbabilities"},
        outputs="SampledLogits SampledLabels",
        grad="Logits",
        **options,
    )
