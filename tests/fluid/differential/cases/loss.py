from tests.fluid.differential import declare, differs

SIGNATURES = ["layers.loss", "layers.metric_op"]


def classification(fluid):
    layers, x = fluid.layers, declare(fluid, -1, 5, lod=1)
    label, one = declare(fluid, -1, 1, dtype="int64"), declare(fluid, -1, 1, lod=1)
    yield [layers.cross_entropy(x, label, ignore_index=0), layers.cross_entropy(x, x, True)]
    yield layers.cross_entropy(x, declare(fluid, 8, 1, dtype="int64"))
    yield layers.softmax_with_cross_entropy(x, label, return_softmax=True)
    yield layers.softmax_with_cross_entropy(x, x, True, numeric_stable_mode=False)
    pixels = declare(fluid, -1, 1, 4, 4, dtype="int64")
    yield layers.softmax_with_cross_entropy(declare(fluid, -1, 5, 4, 4), pixels, axis=1)
    yield layers.sigmoid_cross_entropy_with_logits(x, x, -1, "named", True)
    yield [layers.teacher_student_sigmoid_loss(one, one), layers.bpr_loss(x, label)]
    yield [layers.kldiv_loss(x, x), layers.kldiv_loss(x, x, "none")]
    yield layers.center_loss(x, label, 3, 0.1, fluid.initializer.Constant(1.0))


def regression_and_ranking(fluid):
    layers, x = fluid.layers, declare(fluid, -1, 1, lod=1)
    yield [layers.square_error_cost(x, x), layers.mse_loss(x, x), layers.huber_loss(x, x, 0.5)]
    yield [layers.rank_loss(x, x, x), layers.margin_rank_loss(x, x, x, 0.2)]
    yield layers.npair_loss(declare(fluid, 6, 3), declare(fluid, 6, 3), declare(fluid, 6))


@differs(
    "Fluid computes one float a row, whatever it declares",
    (r"(edit_distance_\d.tmp_[02]) INT64\[-1,\d\](?! lod)", r"\1 FP32[-1,1]"),
)
def sequences(fluid):
    layers, x = fluid.layers, declare(fluid, -1, 5, lod=1)
    ids, lengths = declare(fluid, -1, 1, dtype="int64", lod=1), declare(fluid, -1, dtype="int64")
    yield layers.warpctc(x, declare(fluid, -1, 1, dtype="int32", lod=1), 4, True)
    padded, labels = declare(fluid, 7, -1, 5), declare(fluid, -1, 3, dtype="int32")
    yield layers.warpctc(padded, labels, input_length=lengths, label_length=lengths)
    yield [layers.edit_distance(ids, ids), layers.edit_distance(ids, ids, False, [0, 1])]
    padded = declare(fluid, -1, 4, dtype="int64")
    yield layers.edit_distance(padded, padded, input_length=lengths, label_length=lengths)


def sampled(fluid):
    layers, x, label = fluid.layers, declare(fluid, -1, 5), declare(fluid, -1, 1, dtype="int64")
    yield layers.nce(x, label, 20)
    yield layers.nce(x, label, 20, declare(fluid, -1, 1), "w", False, 3, "n", "log_uniform", seed=1)
    shares = [0.05, 0.4, 0.125, 0.2, 0.1, 0.025, 0.06, 0.04]
    yield layers.nce(x, label, 8, sampler="custom_dist", custom_dist=shares, is_sparse=True)
    path = declare(fluid, -1, 3, dtype="int64")
    yield layers.hsigmoid(x, label, 6)
    yield layers.hsigmoid(x, label, 6, None, False, None, path, path, True, True)
    yield layers.sampled_softmax_with_cross_entropy(declare(fluid, -1, 50), label, 7, seed=2)


@differs("One number has no LoD", (r"(accuracy_\d.tmp_0 FP32\[1\]) lod=1", r"\1"))
def metrics(fluid):
    layers, x = fluid.layers, declare(fluid, -1, 2, lod=1)
    label, total = declare(fluid, -1, 1, dtype="int64"), layers.create_tensor("int32")
    yield [layers.accuracy(x, label), layers.accuracy(x, label, 2, total=total), total]
    yield [layers.auc(x, label), layers.auc(x, label, "ROC", 200, slide_steps=20)]
