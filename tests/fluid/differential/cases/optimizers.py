"""Optimizers, clipping, weight decay, schedules, and the metrics that append ops."""

from tests.fluid.differential import declare, differs

_CLASSES = """SGD Momentum Adagrad Adam Adamax Dpsgd DecayedAdagrad Adadelta RMSProp Ftrl
LarsMomentum Lamb ModelAverage ExponentialMovingAverage LookaheadOptimizer RecomputeOptimizer
SGD.minimize SGD.backward SGD.apply_gradients SGD.apply_optimize"""
_IO = """save_vars save_params save_persistables load_vars load_params load_persistables save load
save_inference_model load_inference_model load_program_state set_program_state"""
SIGNATURES = [
    *(f"optimizer.{name}" for name in _CLASSES.split()),
    *(f"io.{name}" for name in _IO.split()),
    "clip",
    "regularizer",
    "metrics",
    "layers.learning_rate_scheduler",
]


def _loss(fluid, sparse=False, **attr):
    if sparse:
        ids = fluid.data("ids", [-1, 1], "int64")
        x = fluid.layers.embedding(ids, [5, 3], is_sparse=True)
    else:
        x = fluid.data("x", [-1, 3])
    out = fluid.layers.fc(x, 2, param_attr=fluid.ParamAttr(**attr), bias_attr=False)
    return fluid.layers.mean(fluid.layers.square(out))


def _trained_by(make, **options):
    def case(fluid):
        loss = _loss(fluid, **options)
        make(fluid).minimize(loss)
        return loss

    return case


def _scheduled_by(make):
    return _trained_by(lambda fluid: fluid.optimizer.SGD(make(fluid.layers)))


def _clipped_by(make):
    return _trained_by(lambda f: f.optimizer.SGD(0.1, grad_clip=make(f.clip)), sparse=True)


sgd = _trained_by(lambda f: f.optimizer.SGD(0.1), learning_rate=0.5)
momentum = _trained_by(lambda f: f.optimizer.Momentum(0.1, 0.8, use_nesterov=True, name="fast"))
lars = _trained_by(lambda f: f.optimizer.LarsMomentum(0.1, 0.8, 0.5, 0.01))
adagrad = _trained_by(lambda f: f.optimizer.Adagrad(0.1, 1e-3, initial_accumulator_value=0.2))
decayed_adagrad = _trained_by(lambda f: f.optimizer.DecayedAdagrad(0.1, 0.8, 1e-3))
adadelta = _trained_by(lambda f: f.optimizer.Adadelta(0.1, 1e-3, 0.8))
rmsprop = _trained_by(lambda f: f.optimizer.RMSProp(0.1, 0.8, 1e-3, 0.5, True))
ftrl = _trained_by(lambda f: f.optimizer.Ftrl(0.1, 0.01, 0.01, -0.6))
adam = _trained_by(lambda f: f.optimizer.Adam(0.1, 0.8, 0.7, 1e-3, lazy_mode=True), sparse=True)
adam_with_a_variable_beta = _trained_by(
    lambda f: f.optimizer.Adam(beta1=f.layers.fill_constant([1], "float32", 0.8))
)
adamax = _trained_by(lambda f: f.optimizer.Adamax(0.1, 0.8, 0.7, 1e-3))
dpsgd = _trained_by(lambda f: f.optimizer.Dpsgd(0.1, 2.0, 4.0, 1e-9))
lamb = _trained_by(
    lambda f: f.optimizer.Lamb(0.1, 0.2, exclude_from_weight_decay_fn=lambda p: "fc" in p.name),
    sparse=True,
)
lookahead = _trained_by(lambda f: f.optimizer.LookaheadOptimizer(f.optimizer.SGD(0.1), 0.3, 2))

clip_by_value = _clipped_by(lambda clip: clip.GradientClipByValue(0.02, -0.01))
clip_by_norm = _clipped_by(lambda clip: clip.GradientClipByNorm(0.02, lambda p: "emb" in p.name))
clip_by_global_norm = _clipped_by(lambda clip: clip.GradientClipByGlobalNorm(0.02))

exponential = _scheduled_by(lambda layers: layers.exponential_decay(0.1, 2, 0.5, True))
natural_exp = _scheduled_by(lambda layers: layers.natural_exp_decay(0.1, 2, 0.5))
inverse_time = _scheduled_by(lambda layers: layers.inverse_time_decay(0.1, 2, 0.5))
polynomial = _scheduled_by(lambda layers: layers.polynomial_decay(0.1, 2, 0.01, 2.0))
polynomial_cycle = _scheduled_by(lambda layers: layers.polynomial_decay(0.1, 2, cycle=True))
noam = _scheduled_by(lambda layers: layers.noam_decay(64, 2, 2.0))
cosine = _scheduled_by(lambda layers: layers.cosine_decay(0.1, 2, 3))
warmup = _scheduled_by(lambda layers: layers.linear_lr_warmup(0.2, 2, 0.01, 0.1))
warmup_then_piecewise = _scheduled_by(
    lambda layers: layers.linear_lr_warmup(layers.piecewise_decay([1, 2], [3, 2, 0.1]), 2, 0, 0.1)
)


@differs(
    "Fluid misspells a name scope, and its two ways to clip label their ops differently",
    (r"/graident_clip_@CLIP/", "/gradient_clip_@CLIP/"),
    (
        r"(_@CLIP/.*'embedding_0.w_0',)'embedding_0.w_0@GRAD'",
        r"\1'elementwise_mul_0.tmp_0'",
    ),
    (r"(_@CLIP/.*'fc_0.w_0',)'fc_0.w_0@GRAD'", r"\1'elementwise_mul_1.tmp_0'"),
)
def preset_clip(fluid):
    loss = _loss(fluid, sparse=True)
    fluid.clip.set_gradient_clip(fluid.clip.GradientClipByGlobalNorm(0.02))
    fluid.optimizer.SGD(0.1).minimize(loss)
    return loss


def weight_decay(fluid):
    loss = _loss(fluid, sparse=True, regularizer=fluid.regularizer.L1Decay(0.1))
    fluid.optimizer.SGD(0.1, regularization=fluid.regularizer.L2Decay(0.2)).minimize(loss)
    return loss


def model_average(fluid):
    loss = sgd(fluid)
    fluid.optimizer.ModelAverage(0.5, 2, 3)
    return loss


def moving_average(fluid):
    loss, steps = (
        sgd(fluid),
        fluid.layers.cast(fluid.layers.autoincreased_step_counter(), "float32"),
    )
    fluid.optimizer.ExponentialMovingAverage(0.3, steps, "mean_").update()
    return loss


@differs(
    "Fluid declares edit distances as integers",
    (r"(edit_distance_1.tmp_0|reduce_sum_1.tmp_0) INT64", r"\1 FP32"),
)
def evaluators(fluid):
    tags, labels = (declare(fluid, -1, 1, dtype="int64", lod=1) for _ in range(2))
    yield fluid.evaluator.ChunkEvaluator(tags, labels, "IOB", 2).metrics
    yield fluid.evaluator.EditDistance(tags, labels).metrics
    found, boxes = declare(fluid, -1, 6, lod=1), declare(fluid, -1, 4, lod=1)
    yield fluid.metrics.DetectionMAP(found, labels, boxes, class_num=3).get_map_var()
