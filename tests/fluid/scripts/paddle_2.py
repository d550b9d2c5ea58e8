"""Static-graph code of Paddle 2. Under the real one, this prints `tests/fixtures/paddle_2.json`."""

# ruff: noqa: E501

import contextlib
import functools
import json

import numpy as np

# Each line is evaluated, and its results and the gradient of their sum for `x` are kept.
EXPRESSIONS = """
    p.sum(x), p.mean(x, 1, True), p.max(x, [0, 1]), p.min(x, -1), p.prod(x, 1), p.logsumexp(x, 1)
    p.var(x, 0), p.std(x), p.norm(x), p.norm(x, 1, 1, True), p.cumsum(x), p.sum(x > 0, 1)
    p.add(x, row), p.subtract(row, x), p.multiply(x, row), p.divide(x, row), p.maximum(x, row)
    p.pow(x, 2), p.clip(x, max=0.5), p.neg(x), p.tan(x), p.log2(row), p.add_n([x, x]), p.isnan(x)
    p.matmul(x, x, transpose_y=True), x @ row, p.matmul(image, p.t(x)[:2]), p.mod(ids - 1, ids + 2)
    p.reshape(x, [-1]), p.flatten(image, 1), p.squeeze(p.unsqueeze(x, [0, 2]), [0, 1]), p.numel(x)
    p.concat([x, x], -1), p.stack([x, x], 1), *p.split(x, [1, -1], 1), *p.unbind(x), p.flip(x, -1)
    p.expand(x, [2, -1, -1]), p.tile(x, [2, 1]), p.expand_as(row, x), p.roll(x, 1, 1), p.tril(x)
    p.gather(x, ids, 1), p.gather(p.t(x), ids), p.index_select(x, ids, 1), x.reshape([3, 2]).sum(0)
    p.argmax(x), p.argmin(x, 1, True), p.sort(x, 0), p.argsort(x, descending=True), *p.topk(x, 1, 0)
    p.where(x > 0, x, row), p.masked_select(x, x > 0), p.nonzero(x > 0), p.equal_all(x, x)
    p.full([2], 3), p.ones_like(x, "int32"), p.arange(4), p.linspace(0, 1, 3), p.eye(2) @ x
    F.leaky_relu(x), F.hardsigmoid(x), F.hardswish(x), F.hardtanh(x), F.gelu(x), F.silu(x), F.mish(x)
    F.softmax(x, 0) * x, F.log_softmax(x), F.dropout(x, training=False), F.normalize(x), F.softplus(x)
    F.linear(p.t(x), x, row), F.embedding(ids, p.t(x), 0), F.one_hot(ids, 3), F.cosine_similarity(x, x + 1)
    F.pad(x, [1, 0, 0, 2]), F.pad(image, [1, 0, 0, 1], "reflect"), F.pad(image[0], [0, 1], data_format="NCL")
    F.max_pool2d(image, 2), F.avg_pool2d(image, 2, 1, 1), F.adaptive_avg_pool2d(image, 1), F.adaptive_max_pool2d(image, 1)
    F.interpolate(image, [4, 3], mode="bilinear"), F.interpolate(image, scale_factor=2)
    F.cross_entropy(x, ids), F.cross_entropy(x, ids, row), F.cross_entropy(x, ids, ignore_index=0)
    F.cross_entropy(x, ids.unsqueeze(1), reduction="none"), F.cross_entropy(x, F.one_hot(ids, 3), soft_label=True)
    F.cross_entropy(F.softmax(x), ids, reduction="sum", use_softmax=False), F.nll_loss(x, ids, row)
    F.mse_loss(x, x * x), F.l1_loss(x, x * x, "sum"), F.smooth_l1_loss(x, x * x), F.kl_div(x, chances)
    F.binary_cross_entropy(F.sigmoid(x), chances), F.binary_cross_entropy_with_logits(x, chances, row)
    p.addmm(x, x, p.eye(3), 2.0, 3.0), p.einsum("ij, kj -> ik", x, chances), p.inner(x, chances), p.outer(row, x), p.mv(x, row)
    p.cross(x, x * chances), p.dist(x, x * chances, 3), p.diag(row, 1, 2), p.diagonal(x, 1), p.trace(x, 1), p.kron(x, x)
    p.asinh(x), p.acosh(row + 1), p.atanh(chances), p.trunc(x), p.digamma(row), p.lgamma(row), p.erfinv(chances), p.stanh(x)
    p.atan2(x, chances), p.logit(chances, 0.25), p.lerp(x, chances, 0.3), p.fmax(x, row), p.amin(x, 1), p.amax(x), p.cumprod(x, 1)
    p.isclose(x, chances, atol=0.7), p.allclose(x, x), p.bitwise_xor(ids, ids + 1), p.bitwise_not(ids), p.count_nonzero(ids), x.clone()
    p.moveaxis(image, [0, 3], [-1, 1]), p.repeat_interleave(x, 2, 1), p.repeat_interleave(x, ids + 1, 0), p.crop(x, [1, 2], [1, 0]), p.rank(x)
    p.take_along_axis(x, ids.unsqueeze(0), -1), p.index_add(x, ids, 1, x[:, :2]), p.scatter_nd_add(x, p.zeros([1, 1], "int64"), x[1:])
    p.put_along_axis(chances, ids.unsqueeze(1), p.full([1], 9), 1), p.put_along_axis(chances, ids.unsqueeze(0), row[:2], 1, "add"), x + 1
    p.kthvalue(x, 2)[0], p.kthvalue(x, 1, 0)[1].astype("int32"), p.searchsorted(row, chances * 3, right=True), p.bincount(ids)
    x + 1, *p.unique(p.concat([ids, ids // 2]), True, True, True)
    F.celu(x, 2), F.hardshrink(x), F.softshrink(x), F.thresholded_relu(x), F.glu(x, 0), F.maxout(x.reshape([1, 6, 1, 1]), 2)
    F.max_pool1d(x[None], 2, 1, 1), F.avg_pool1d(x[None], 2, padding=1, exclusive=False), F.adaptive_avg_pool1d(x[None], 2), F.adaptive_max_pool1d(x[None], 1)
    F.layer_norm(x, 3, x[0]), F.dropout(x, 0.2, 0, False, "downscale_in_infer"), F.dropout2d(image, 0.0), F.sequence_mask(ids), F.unfold(image, 2, 1, 1)
    F.pixel_shuffle(image.reshape([1, 4, 1, 1]), 2), F.grid_sample(image * x[0, 0], F.affine_grid(x[None] / 2, [1, 1, 2, 3], False), padding_mode="border")
    F.sigmoid_focal_loss(x, F.one_hot(ids, 3), row[2:]), F.margin_ranking_loss(x, chances, p.sign(x * x - 1), 0.5)
    F.ctc_loss(p.stack([x, x * x, -x]), p.ones([2, 2], "int32"), p.full([2], 3, "int64"), ids // 2 + 1, reduction="none"), x * 2
    x[None], x[:, None, 1], x[..., None], image[0, ..., None, 0], x[[1, 0, 1]], p.t(x)[ids], x[x > 0], x[ids // 2, ids], x[[True, False]]
    put(x, (0, slice(1, None)), 5), put(x, (..., -1), x[:, 0] ** 2), put(x, (slice(None), slice(None, None, -2)), np.float32([7, 8])), put(x, x > 1, 0.0)
    ids / 4, 3 / (ids + 1), ids * 0.5, ids - 0.5, ids // 2, ids * 2, ids > 0.5, x.T, x.detach() * x, x[0] * x.dim(), x.size()
    x * 2, ~(x > 0), (x > 0) & (x < 1), (x > 1) | (x < 0), ids ^ (ids + 1), p.equal(ids, 2), p.linalg.norm(x), p.argmax(row)
    x * p.to_tensor([1.5, 2, 3]), p.to_tensor([3]), p.to_tensor([1, 2], "float64"), p.assign([1, 2]), p.log1p(row, "a")
    F.softplus(x, 2), F.softplus(x, 2, 1), F.adaptive_avg_pool2d(image, [1, None]), F.interpolate(image, [1, 2], mode="area")
    F.batch_norm(x, row * 1, row * row, row, -row), F.batch_norm(x, row * 1, row * 2, row, row, True), F.instance_norm(x[None]), F.local_response_norm(x.reshape([1, 3, 2, 1]), 3, 0.5)
    *F.max_pool2d(image * x[0, 0], 2, 1, 1, True), *F.max_pool1d(x[None], 2, 1, return_mask=True), *F.adaptive_max_pool1d(x[None], 2, True), F.avg_pool2d(image, 2, 1, 1, divisor_override=3)
    F.max_pool3d(volume, 2, 2, ceil_mode=True), *F.max_pool3d(volume, 2, 1, 1, True), F.avg_pool3d(volume, 2, 1, 1), F.avg_pool3d(volume, [1, 2, 2], padding="SAME", exclusive=False, data_format="NDHWC")
    F.adaptive_avg_pool3d(volume, [1, None, 2]), *F.adaptive_max_pool3d(volume, [2, 1, 2], True), F.conv3d(volume, volume[..., :2] * 0 + 1, row[:1], padding=[0, 1, 1])
    F.conv3d_transpose(volume, volume * volume, None, 2, 1, 1), F.conv1d_transpose(x[None], x[:, None], row[:2], 2, 1, 1, 2), F.conv1d_transpose(x[None], p.t(x)[:, None], stride=3, output_size=6, data_format="NLC")
"""
# Layers are applied to `x` and `image`, with weights that follow from their shapes.
LAYERS = """
    nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4), nn.PReLU(4), nn.LayerNorm(4), nn.GELU())(x)
    nn.Embedding(3, 2, padding_idx=0)(ids), nn.Linear(3, 1, bias_attr=False)(x), nn.Softmax(0)(x)
    nn.Sequential(nn.Conv2D(1, 2, 3, padding=2), nn.Conv2D(2, 4, 2, 2, "SAME", groups=2), nn.GroupNorm(2, 4))(image)
    nn.Conv2D(1, 1, 2, padding=1, padding_mode="reflect")(image), nn.Conv1D(2, 3, 2, padding=[1, 0])(image[0:1, 0])
    nn.Conv2DTranspose(1, 2, 3, 2, 1, 1)(image), nn.Flatten()(nn.MaxPool2D(2, 1, 1)(image)), nn.BatchNorm(1, "relu")(image)
    nn.BatchNorm2D(1, 0.5)(image), tested(nn.BatchNorm2D(1))(image), tested(nn.Dropout())(x)
    nn.CrossEntropyLoss(reduction="sum")(input=nn.PReLU()(x), label=ids), nn.LeakyReLU(0.5)(x), nn.LayerList([nn.Tanh()])[0](x)
    nn.Pad2D(1, "replicate")(image), nn.Pad1D([1, 0], data_format="NCL")(x[None]), nn.MaxPool1D(2)(nn.Linear(3, 4)(x[None])), nn.MarginRankingLoss(0.5)(x, chances, -x)
    nn.InstanceNorm2D(2)(nn.Conv2D(1, 2, 1, bias_attr=False)(image)), nn.UpsamplingBilinear2D([3, 4])(image), nn.UpsamplingNearest2D(scale_factor=2)(image)
    nn.Sequential(nn.Conv3D(1, 2, 2, padding=2), nn.BatchNorm3D(2), nn.MaxPool3D(2, 1), nn.Conv3DTranspose(2, 2, 2, 2, 0, 0, 1, 2), nn.AdaptiveAvgPool3D(2))(image[None])
    nn.Conv1DTranspose(2, 4, 2, 2, 0, 1, 2)(x[None]), nn.Conv3D(1, 1, 2, 1, 1, padding_mode="replicate")(image[None]), nn.AvgPool3D(2, 1, 1)(image[None])
"""
SAMPLERS = """
    DistributedBatchSampler(range(7), 2, 2, 1, True), DistributedBatchSampler(range(7), 3, 2, 0, drop_last=True)
"""
OPTIMIZERS = """
    SGD(0.1, weight_decay=0.1)
    Momentum(lr.StepDecay(0.1, 1, 0.5), grad_clip=p.nn.ClipGradByGlobalNorm(1.0))
    Adam(0.1, epsilon=0.1)
    AdamW(0.1, weight_decay=0.5, apply_decay_param_fun=lambda name: "w_" in name)
    Adamax()
    Adagrad(0.1)
    RMSProp(0.01, momentum=0.5)
    Lamb(0.1, 0.2)
"""
SCHEDULERS = """
    NoamDecay(4, 3), PiecewiseDecay([1, 3], [3, 2, 1]), NaturalExpDecay(1, 0.5)
    InverseTimeDecay(1, 0.5), ExponentialDecay(1, 0.5), MultiStepDecay(1, [2, 4])
    LambdaDecay(2, lambda n: n), CosineAnnealingDecay(1, 4, 0.1), PolynomialDecay(1, 3, 0.1, 2, True)
    PolynomialDecay(1, 3), LinearWarmup(StepDecay(1, 2), 2, 0.5, 1), LinearWarmup(2.0, 2, 0, 1)
    MultiplicativeDecay(2, lambda n: 1 / n), ReduceOnPlateau(1.0, factor=0.5, patience=1, cooldown=1)
    OneCycleLR(1.0, 7), OneCycleLR(2.0, 10, 4, 0.1, 0.3, "linear", True), OneCycleLR(1.0, 8, phase_pct=0.4, three_phase=True)
    CyclicLR(1, 2, 2), CyclicLR(1, 3, 1, 2, "triangular2"), CyclicLR(0, 1, 2, 1, "exp_range", 0.5), CyclicLR(0, 1, 1, scale_fn=lambda n: n), CyclicLR(0, 1, 2, scale_fn=lambda n: n, scale_mode="iterations")
"""
# Each is a metric, and the variables that it is given.
METRICS = """
    Accuracy(), (x, ids)
    Accuracy((1, 3), "right"), (-x, ids.unsqueeze(1))
    Accuracy((2,)), (chances, x)
    Precision(), (chances.flatten(), (x > 0.6).astype("int64").flatten())
    Recall(), (chances.flatten(), (x > 0).astype("int64").flatten())
    Auc(num_thresholds=9), (chances.reshape([3, 2]), (row > 0.7).astype("int64"))
"""
FEED = {
    "x": np.float32([[0.5, -1.5, 2], [-0.25, 1.25, 0.75]]),
    "row": np.float32([0.6, 1, 3]),
    "chances": np.float32([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]]),
    "ids": np.int64([2, 0]),
    "image": np.float32([[[[1, 4], [-2, 3]]]]),
}


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def inputs(p):
    return {name: p.static.data(name, x.shape, x.dtype) for name, x in FEED.items()}


def put(p, x, index, value):
    x = x * x
    if p.__version__ > "2.6":
        return p.static.setitem(x, index, value)
    x[index] = value
    return x


def evaluated(p, line):
    names = inputs(p)
    names["x"].stop_gradient = False
    if "volume" in line:
        names["volume"] = p.stack([names["x"], names["x"] ** 2])[None, None]
    results = list(
        eval(
            f"({line})",
            {"p": p, "F": p.nn.functional, "np": np, "put": functools.partial(put, p), **names},
        )
    )
    total = p.add_n([p.sum(y).reshape([1]) for y in results if y.dtype == p.float32])
    results += [y for y in p.static.gradients(total, names["x"]) if y is not None]
    fetched = p.static.Executor().run(feed=FEED, fetch_list=results)
    # A single number has no axis from 2.5 on.
    return [[str(y.dtype), list(y.shape or [1]), y.ravel().tolist()] for y in fetched]


def tested(layer):
    layer.eval()
    return layer


def applied(p, line):
    with p.utils.unique_name.guard():
        results = eval(f"[{line}]", {"nn": p.nn, "tested": tested, **inputs(p)})
    weights = sorted(p.static.default_main_program().all_parameters(), key=lambda w: w.name)
    p.optimizer.SGD(0.1).minimize(p.add_n([p.mean(p.sin(y)).reshape([1]) for y in results]))
    executor, scope = p.static.Executor(), p.static.Scope()
    executor.run(p.static.default_startup_program(), scope=scope)
    for weight in weights:
        if len(weight.shape) > 1:  # The others start the same in both.
            values = np.cos(np.arange(np.prod(weight.shape), dtype="float32") ** 2)
            scope.find_var(weight.name).get_tensor().set(values.reshape(weight.shape), p.CPUPlace())
    for _ in range(2):
        fetched = executor.run(feed=FEED, fetch_list=results + weights, scope=scope)
    names = ["result"] * len(results) + [weight.name for weight in weights]
    return [[names.pop(0), list(y.shape or [1]), y.ravel().tolist()] for y in fetched]


def sampled(p, line):
    samplers = eval(line, dict(vars(p.io)))
    epochs = [list(each) for each in samplers for _ in range(2)]
    return [["int64", [*map(len, epoch)], np.concatenate(epoch).tolist()] for epoch in epochs]


def trained(p, line):
    names, start = inputs(p), p.ParamAttr(initializer=p.nn.initializer.Constant(0.5))
    y = p.static.nn.fc(names["x"], 3, weight_attr=start, activation="tanh")
    loss = p.nn.functional.mse_loss(y, names["chances"])
    optimizer = eval("p.optimizer." + line, {"p": p, "lr": p.optimizer.lr})
    optimizer.minimize(loss)
    executor, losses = p.static.Executor(p.CPUPlace()), []
    executor.run(p.static.default_startup_program())
    for _ in range(4):
        losses.append(executor.run(feed=FEED, fetch_list=[loss])[0].item())
        if "lr." in line:
            p.static.default_main_program().lr_scheduler.step()
    return [["float32", [4], losses]]


def scheduled(p, line):
    schedulers = eval(line, dict(vars(p.optimizer.lr)))

    def rate(each, loss):
        before = each()
        each.step(*[loss] * isinstance(each, p.optimizer.lr.ReduceOnPlateau))
        return before

    losses = 3, 4, 4, 4, 4, 5, 2
    return [["float64", [7], [rate(each, loss) for loss in losses]] for each in schedulers]


def measured(p, line):
    metric, given = eval(line, {**vars(p.metric), **inputs(p)})
    computed = metric.compute(*given)
    fetches = list(computed) if isinstance(computed, tuple) else [computed]
    values = []
    for x in FEED["x"], FEED["x"][::-1], None, -FEED["x"]:
        if x is None:
            metric.reset()
        else:
            fetched = p.static.Executor().run(feed={**FEED, "x": x}, fetch_list=fetches)
            values.append(metric.update(*fetched) or 0)
        values.append(metric.accumulate())
    return [[metric.name(), list(np.shape(value)), value] for value in values]


CASES = {
    line: function
    for text, function in [
        (EXPRESSIONS, evaluated),
        (OPTIMIZERS, trained),
        (SCHEDULERS, scheduled),
        (LAYERS, applied),
        (SAMPLERS, sampled),
        (METRICS, measured),
    ]
    for line in lines(text)
}

if __name__ == "__main__":
    import paddle

    paddle.enable_static()
    rows = []
    for line, function in CASES.items():
        programs = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(*programs), contextlib.redirect_stdout(None):
            rows.append(f"{json.dumps(line)}: {json.dumps(function(paddle, line))}")
    print("{\n" + ",\n".join(rows) + "\n}")
