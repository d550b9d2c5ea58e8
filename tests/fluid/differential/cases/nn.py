from tests.fluid.differential import declare, differs

SIGNATURES = ["layers.nn"]


def activations(fluid):
    layers, x = fluid.layers, declare(fluid, -1, 3, 4, 4)
    yield [layers.relu6(x, 5.0), layers.brelu(x, 1.0, 2.0), layers.leaky_relu(x, 0.1, "leaky")]
    yield [layers.soft_relu(x, 3.0), layers.elu(x, 0.5), layers.selu(x, 1.5, 2.0)]
    yield [layers.stanh(x, 1.0, 2.0), layers.hard_sigmoid(x, 0.1, 0.2), layers.mish(x, 10)]
    yield [layers.hard_swish(x, 5.0, 4.0, 2.0), layers.pow(x, 2), layers.pow(x, declare(fluid, 1))]
    yield [layers.prelu(x, mode) for mode in ("all", "channel", "element")]
    yield [layers.softmax(x), layers.softmax(x, axis=1), layers.log_softmax(x, 1, "float64")]
    yield [layers.dropout(x, 0.1), layers.dropout(x, 0.2, True, 5, "d", "upscale_in_train")]
    yield layers.dropout(x, 0.1, seed=0)


def elementwise(fluid):
    layers, x, y = fluid.layers, declare(fluid, -1, 3, 4, lod=1), declare(fluid, 3)
    for kind in "add", "sub", "mul", "div", "max", "min", "pow":
        yield getattr(layers, "elementwise_" + kind)(x, y, 1, "relu")
    ids, flags = declare(fluid, -1, 2, dtype="int64"), declare(fluid, -1, 2, dtype="bool", lod=1)
    yield [layers.elementwise_mod(ids, ids), layers.elementwise_floordiv(ids, ids, name="n")]
    yield [layers.logical_and(flags, flags), layers.logical_or(flags, flags, out=flags)]
    yield [layers.logical_xor(flags, flags), layers.logical_not(flags)]
    yield [layers.scale(x, 2, 1, False, "tanh"), layers.scale(x, declare(fluid, 1))]
    yield [layers.clip(x, -1.0, 1.0), layers.clip(x, 0.0, 1.0, "c"), layers.clip_by_norm(x, 2.0)]
    yield [layers.clamp(x, 0.0, 1.0), layers.addcmul(x, x, x, 0.5), layers.sum([x, x])]
    yield [layers.elementwise_equal(x, x), layers.allclose(x, x, 0.1), layers.sum(x)]


def reductions(fluid):
    layers, x = fluid.layers, declare(fluid, -1, 3, 4, lod=1)
    for kind in "sum", "mean", "max", "min", "prod":
        reduce = getattr(layers, "reduce_" + kind)
        yield [reduce(x), reduce(x, 0), reduce(x, [1, -1], True), reduce(x, keep_dim=True)]
    flags = declare(fluid, -1, 2, dtype="bool")
    yield [layers.reduce_all(flags, 1), layers.reduce_any(flags), layers.mean(x, "m")]
    yield [layers.logsumexp(x, 1), layers.dist(x, x, 1), layers.reduce_sum(declare(fluid, 3), 0)]


@differs("We know more", (r"(matmul_8.tmp_0 FP32)\[-1", r"\1[2"))
def products(fluid):
    layers, x, batch = fluid.layers, declare(fluid, -1, 3, lod=1), declare(fluid, -1, 2, 3)
    matrix, vector = declare(fluid, 3, 5), declare(fluid, 3)
    yield [layers.matmul(x, matrix), layers.matmul(x, x, True, alpha=2), layers.matmul(x, vector)]
    yield [layers.matmul(batch, batch, transpose_y=True), layers.matmul(batch, matrix)]
    yield [layers.matmul(vector, vector), layers.matmul(declare(fluid, -1, -1), matrix)]
    yield layers.matmul(declare(fluid, -1, 4, -1, -1), declare(fluid, -1, 4, -1, 8))
    yield layers.matmul(declare(fluid, -1, 4, 7, -1), declare(fluid, 2, 4, 5, 8))
    yield layers.matmul(declare(fluid, 2, 7, 5), declare(fluid, -1, 5, 2))
    yield layers.matmul(x, declare(fluid, -1, 4))
    yield [layers.mul(x, matrix), layers.mul(batch, matrix, 2), layers.cos_sim(x, x)]
    yield [layers.bmm(batch, declare(fluid, -1, 3, 4)), layers.dot(x, x), layers.cross(x, x, 1)]
    yield layers.addmm(declare(fluid, 3, 3), matrix, layers.t(matrix), 2.0, 3.0)
    yield layers.bilinear_tensor_product(x, x, 4, "relu")


def dense(fluid):
    layers, x = fluid.layers, declare(fluid, -1, 3, 4, lod=1)
    yield [layers.fc(x, 5), layers.fc(x, 5, 2, act="softmax"), layers.fc(x, 5, -1, name="last")]
    yield [layers.fc([x, declare(fluid, -1, 2)], 5), layers.fc(declare(fluid, -1, -1, 4), 2, 2)]
    ids, depth = declare(fluid, -1, 1, dtype="int64", lod=1), declare(fluid, 1, dtype="int32")
    for module in layers, fluid:
        yield [module.embedding(ids, [10, 4]), module.embedding(ids, (10, 4), True, False, -2, "e")]
        yield [module.one_hot(ids, 7), module.one_hot(ids, depth, True)]
    yield [layers.autoincreased_step_counter(), layers.autoincreased_step_counter()]
    yield layers.autoincreased_step_counter("mine", 5, 2)


def weight_norm(fluid):
    for dim in None, 0, 1, 3:
        attr = fluid.WeightNormParamAttr(dim)
        yield fluid.layers.conv2d(declare(fluid, -1, 3, 8, 8), 4, [2, 5], param_attr=attr)


def convolutions(fluid):
    layers, x, last = fluid.layers, declare(fluid, -1, 4, 9, 9), declare(fluid, -1, 9, 9, 4)
    yield [layers.conv2d(x, 6, 3, act="relu"), layers.conv2d(x, 6, (1, 3), 2, [0, 1], 2, 2)]
    yield layers.conv2d(x, 8, 3, groups=4, use_cudnn=False, bias_attr=False, act="relu")
    yield [layers.conv2d(x, 2, 3, 2, p, name="c") for p in ("same", "VALID", [1, 1, 2, 2])]
    yield layers.conv2d(x, 2, 3, padding=[[0, 0], [0, 0], [1, 2], [3, 4]])
    yield layers.conv2d(last, 2, 3, padding=[[0, 0], [1, 1], [2, 2], [0, 0]], data_format="NHWC")
    yield layers.conv2d(declare(fluid, -1, 3, -1, -1), 2, 3, 2)
    volume = declare(fluid, -1, 2, 5, 6, 7)
    yield [layers.conv3d(volume, 3, 2), layers.conv3d(volume, 3, 2, padding=[1, 0, 1, 0, 1, 0])]
    yield layers.conv3d(volume, 3, 2, data_format="NDHWC", act="relu")
    offset, mask = declare(fluid, -1, 18, 7, 7), declare(fluid, -1, 9, 7, 7)
    yield layers.deformable_conv(x, offset, mask, 2, 3, deformable_groups=1, im2col_step=1)
    yield layers.deformable_conv(x, offset, None, 2, 3, modulated=False)


def transposed_convolutions(fluid):
    layers, x = fluid.layers, declare(fluid, -1, 4, 9, 9)
    yield layers.conv2d_transpose(x, 6, filter_size=3, stride=2, padding=1, act="relu")
    yield [layers.conv2d_transpose(x, 6, 20, stride=2), layers.conv2d_transpose(x, 2, 20, 3, 0, 2)]
    yield layers.conv2d_transpose(x, 6, [19, 21], padding=[1, 2, 0, 1], stride=2, groups=2)
    yield layers.conv2d_transpose(x, 4, None, 2, groups=4, use_cudnn=False)
    yield layers.conv2d_transpose(x, 4, None, 3, "SAME", data_format="NHWC")
    yield layers.conv2d_transpose(declare(fluid, -1, 4, -1, -1), 2, filter_size=2, stride=2)
    yield layers.conv2d_transpose(declare(fluid, -1, 4, -1, -1), 2, [20, 31], 2, stride=2)
    volume = declare(fluid, -1, 2, 5, 6, 7)
    yield [layers.conv3d_transpose(volume, 3, None, 2), layers.conv3d_transpose(volume, 3, 9)]


@differs(
    "Fluid declares floats, but computes integers",
    ("(max_pool2d_with_index_1.tmp_1) FP32", r"\1 INT32"),
)
@differs("We know more", (r"(pool2d_5.tmp_0 FP32\[-1,4),-1,-1", r"\1,1,1"))
def pooling(fluid):
    layers, x, volume = fluid.layers, declare(fluid, -1, 4, 9, 9), declare(fluid, -1, 2, 5, 6, 7)
    yield [layers.pool2d(x, 2), layers.pool2d(x, 3, "avg", 2, 1, ceil_mode=True, exclusive=False)]
    yield [layers.pool2d(x, global_pooling=True), layers.pool2d(x, 2, "max", 2, "SAME", name="p")]
    yield layers.pool2d(x, [2, 3], pool_padding=[0, 1, 1, 1], data_format="NHWC")
    varying = declare(fluid, -1, 4, -1, -1)
    yield [layers.pool2d(varying, 2), layers.pool2d(varying, global_pooling=True)]
    yield [layers.pool3d(volume, 2, "avg", 2), layers.adaptive_pool3d(volume, 2, "avg")]
    yield [layers.adaptive_pool2d(x, 3), layers.adaptive_pool2d(varying, [1, 11], "avg")]
    yield [layers.adaptive_pool2d(x, 2, require_index=True), layers.adaptive_pool3d(volume, 2)]


def normalization(fluid):
    layers, x, rows = fluid.layers, declare(fluid, -1, 4, 5, 6), declare(fluid, -1, 4, lod=1)
    yield [layers.batch_norm(x, "relu"), layers.batch_norm(rows, is_test=True, momentum=0.5)]
    yield layers.batch_norm(x, None, False, 0.9, 1e-3, "s", "b", "NHWC", False, "n", "m", "v")
    yield layers.batch_norm(x * 2, in_place=True, use_global_stats=True)
    yield layers.batch_norm(x, do_model_average_for_mean_and_var=False)
    yield [layers.inplace_abn(x * 2, "leaky_relu", act_alpha=0.1), layers.instance_norm(x)]
    yield [layers.layer_norm(x), layers.layer_norm(x, False, True, 3, act="relu")]
    yield [layers.layer_norm(rows, shift=False), layers.group_norm(x, 2)]
    yield layers.group_norm(x, 2, param_attr=True, bias_attr="gb", act="relu", data_layout="NHWC")
    yield layers.data_norm(rows)
    starts = {"batch_size": 10, "batch_square": 20, "scale_w": 2}
    yield layers.data_norm(rows, param_attr=starts, name="n", enable_scale_and_shift=True)
    yield [layers.spectral_norm(declare(fluid, 3, 4, 5), 1, 2), layers.l2_normalize(x, -1)]
    yield [layers.l2_normalize(declare(fluid, 3), 1), layers.l2_normalize(rows, 1), layers.lrn(x)]
    yield layers.affine_channel(x, declare(fluid, 4), declare(fluid, 4), act="relu")


@differs("Fluid declares no shape", (r"shape=\[\]", "shape=[1]"), (r"INT32\[\]", "INT32[1]"))
@differs("Fluid multiplies by the -1", (r"\[-4,6\]", "[-1,6]"))
@differs("Fluid declares an axis gone that stays", (r"(squeeze_4.tmp_0 FP32\[-1),", r"\1,4,"))
def reshaping(fluid):
    layers, x, fixed = fluid.layers, declare(fluid, -1, 4, 6, lod=1), declare(fluid, 2, 1, 6)
    n, sizes = declare(fluid, 1, dtype="int32"), declare(fluid, 2, dtype="int32")
    yield [layers.reshape(x, shape) for shape in ([-1, 24], [0, -1], [0, 0, 2, 3], [2, 24])]
    yield [layers.reshape(fixed, (0, -1), act="relu"), layers.reshape(x, [n, 0, -1, 3])]
    yield [layers.reshape(x, sizes), layers.reshape(x, [-1, 6], sizes)]
    yield [layers.reshape(fixed * 2, [12], inplace=True), layers.shape(x), layers.size(x)]
    yield [layers.flatten(x), layers.flatten(x, 2), layers.flatten(fixed, 0), layers.rank(x)]
    yield [layers.squeeze(fixed, [1]), layers.squeeze(fixed, []), layers.squeeze(x, [0])]
    yield [layers.squeeze(declare(fluid, -1, 1, lod=1), [-1]), layers.squeeze(x, [1])]
    yield [layers.unsqueeze(x, 1), layers.unsqueeze(x, [0, -1]), layers.unsqueeze(fixed, [n, 1])]
    yield [layers.unsqueeze(fixed, sizes), layers.transpose(x, [1, 0, 2], "swap")]
    yield [layers.transpose(x, [0, 2, 1]), layers.flip(x, [1]), layers.roll(fixed, 1)]
    yield layers.roll(fixed, [1, 2], [0, 2])


@differs(
    "Fluid declares zeros",
    (r"(expand_as_0.tmp_0 FP32)\S+", r"\1[4,3,6]"),
    (r"(expand_as_1.tmp_0 FP32)\S+", r"\1[-1,4,6]"),
)
def splitting_and_tiling(fluid):
    layers, x, fixed = fluid.layers, declare(fluid, -1, 4, 6, lod=1), declare(fluid, 2, 1, 6)
    n, sizes = declare(fluid, 1, dtype="int32"), declare(fluid, 3, dtype="int32")
    yield [layers.stack([x, x]), layers.stack([x, x, x], -1), layers.unstack(x, 1)]
    yield [layers.unstack(fixed, 0, 2), layers.split(x, 2), layers.split(x, [1, -1], 1)]
    yield [layers.split(x, 11, 0), layers.split(x, [2, 3], 0), layers.split(x, [n, 2], 2)]
    yield [layers.split(x, 2, n), layers.expand(x, [1, 2, 3]), layers.expand(fixed, [n, 2, 1])]
    yield [layers.expand(fixed, sizes), layers.expand_as(fixed, declare(fluid, 4, 3, 6))]
    yield [layers.expand_as(fixed, x), layers.meshgrid([declare(fluid, 2), declare(fluid, -1)])]
    yield [layers.diag_embed(x, 1), layers.pad(x, [0, 0, 1, 2, 0, 1], 0.5)]
    yield layers.pad_constant_like(x, fixed, 1.0)


def slicing(fluid):
    layers, x = fluid.layers, declare(fluid, -1, 4, 6, lod=1)
    n, pair = declare(fluid, 1, dtype="int32"), declare(fluid, 2, dtype="int32")
    yield [layers.slice(x, [0, 2], [1, -3], [3, 100]), layers.slice(x, [1], [0], [-1])]
    yield [layers.slice(x, [1, 2], [n, 1], [3, 4]), layers.slice(x, [1, 2], pair, pair)]
    yield layers.slice(layers.shape(x), [0], [0], [1])
    yield layers.strided_slice(x, [1, 2], [0, 5], [4, 0], [2, -1])
    yield layers.strided_slice(x, [1, 2], [0, n], [4, 6], [1, 2])
    yield [layers.crop(x, [2, 2, 2], [0, 1, 1]), layers.crop(x, declare(fluid, -1, 2, 3))]
    yield [layers.crop_tensor(x, [-1, 2, 3], [0, 1, 1]), layers.crop_tensor(x, [n, 2, -1])]
    yield layers.crop_tensor(x, declare(fluid, 3, dtype="int32"), [0, n, 1])


@differs(
    "Fluid loses the LoD, and declares doubles",
    (r"(filter_by_instag_0.tmp_\d) FP..(\S+)", r"\1 FP32\2 lod=1"),
)
@differs("Fluid takes a variable k to be 1", (r"(top_k_1.tmp_\d \w+)\[-1,1\]", r"\1[-1,-1]"))
def gathering(fluid):
    layers, x, rows = fluid.layers, declare(fluid, -1, 4, lod=1), declare(fluid, 5, 4)
    index, pairs = declare(fluid, -1, dtype="int64"), declare(fluid, -1, 2, dtype="int64")
    column = declare(fluid, -1, 1, dtype="int32", lod=1)
    yield [layers.gather(x, index), layers.gather(rows, column), layers.gather_nd(x, pairs)]
    yield [layers.index_select(rows, index, 1), layers.index_sample(x, pairs)]
    yield [layers.multiplex([x, x], column), layers.scatter(rows, index, x, overwrite=False)]
    yield [layers.scatter_nd_add(rows, column, x), layers.scatter_nd(column, x, [7, 4])]
    yield [layers.topk(x, 2), layers.topk(x, declare(fluid, 1, dtype="int32"))]
    beams = declare(fluid, -1, -1, 3, dtype="int64")
    yield [layers.gather_tree(beams, beams), layers.where(x > 0), layers.nonzero(x > 0, True)]
    yield [layers.unique(index), layers.unique_with_counts(index, "int64")]
    yield layers.shard_index(column.astype("int64"), 20, 2, 1)
    tags = declare(fluid, -1, 1, dtype="int64", lod=1)
    yield layers.filter_by_instag(x, tags, index, True)
    yield [layers.continuous_value_model(x, declare(fluid, -1, 2), use) for use in (True, False)]


@differs("Our square is dense", ("(square_0.tmp_0) SELECTED_ROWS", r"\1"))
def sparse_rows(fluid):
    block, kind = fluid.default_main_program().global_block(), fluid.core.VarDesc.VarType
    rows = block.create_var(name="rows", shape=[9, 4], dtype="float32", type=kind.SELECTED_ROWS)
    merged = fluid.layers.merge_selected_rows(rows)
    yield [merged, fluid.layers.get_tensor_from_selected_rows(merged)]
    yield [fluid.layers.scale(rows, 2.0), fluid.layers.clip_by_norm(rows, 1.0)]
    yield [fluid.layers.sums([rows, rows]), fluid.layers.sums([rows, declare(fluid, 9, 4)])]
    yield [fluid.layers.square(rows), fluid.layers.elementwise_mul(rows, declare(fluid, 1))]


@differs(
    "Fluid declares floats, but computes integers", ("(sampling_id_0.tmp_0) FP32", r"\1 INT64")
)
@differs("We know more", (r"(uniform_random_1.tmp_1 FP32\[-1),-1", r"\1,3"))
def random(fluid):
    layers, x, n = fluid.layers, declare(fluid, -1, 4, 6), declare(fluid, 1, dtype="int64")
    yield [layers.uniform_random([2, 3], min=0.0, seed=1), layers.uniform_random([n, 3])]
    yield [layers.gaussian_random([2], 1.0, 2.0, 3, "float64"), layers.gaussian_random([n, 3])]
    yield layers.uniform_random(declare(fluid, 3, dtype="int32"))
    yield layers.uniform_random_batch_size_like(x, [1, 5], max=2.0)
    yield layers.gaussian_random_batch_size_like(x, [2, 5], 1, 1, std=2.0)
    yield [layers.randint(5), layers.randint(1, 4, [2, 3], dtype="int32", name="dice")]
    yield [layers.randperm(5), layers.sampling_id(declare(fluid, -1, 4), seed=1)]
    yield layers.random_crop(x, [2, 3], seed=4)


def resizing(fluid):
    layers, x = fluid.layers, declare(fluid, -1, 4, 6, 8)
    n, pair = declare(fluid, 1, dtype="int32"), declare(fluid, 2, dtype="int32")
    yield [layers.image_resize(x, [3, 5]), layers.resize_bilinear(x, scale=1.5, align_mode=0)]
    yield [layers.resize_nearest(x, pair, name="up"), layers.resize_nearest(x, [n, 5])]
    yield [layers.resize_bilinear(x, scale=declare(fluid, 1)), layers.image_resize_short(x, 4)]
    yield layers.resize_bilinear(x, [3, 5], actual_shape=pair, data_format="NHWC")
    yield layers.interpolate(x, [3, 5], resample="BICUBIC", align_corners=False)
    yield layers.resize_trilinear(declare(fluid, -1, 2, 3, 4, 5), [6, 7, 8])
    yield layers.resize_nearest(declare(fluid, -1, 2, -1, -1), scale=2)


@differs("We know more", (r"(affine_grid_0.tmp_0 FP32\[-1),-1,-1", r"\1,6,8"))
@differs("Fluid takes variable padding to be 0", (r"(pad2d_1.tmp_0 FP32\[-1,4),6,8", r"\1,-1,-1"))
def images(fluid):
    layers, x, theta = fluid.layers, declare(fluid, -1, 4, 6, 8), declare(fluid, -1, 2, 3)
    four = declare(fluid, 4, dtype="int32")
    yield [layers.pad2d(x, [1, 0, 2, 3], "reflect"), layers.pad2d(x, four), layers.pad2d(x)]
    grid = layers.affine_grid(theta, [2, 4, 6, 8])
    yield [grid, layers.affine_grid(theta, four), layers.grid_sampler(x, grid)]
    yield [layers.unfold(x, 3), layers.unfold(x, [2, 3], 2, [1, 0]), layers.maxout(x, 2, axis=-1)]
    yield [layers.im2sequence(x, 2), layers.im2sequence(x, [6, 1], 1, [0, 1])]
    yield layers.im2sequence(x, 2, input_image_size=declare(fluid, -1, 2), out_stride=2)
    yield [layers.pixel_shuffle(x, 2), layers.space_to_depth(x, 2), layers.shuffle_channel(x, 2)]
    yield [layers.temporal_shift(x, 11), layers.similarity_focus(x, 1, [0])]
    yield layers.fsp_matrix(x, declare(fluid, -1, 3, 6, 8))


def regions(fluid):
    layers, x, rois = fluid.layers, declare(fluid, -1, 8, 6, 6), declare(fluid, -1, 4, lod=1)
    yield [layers.roi_pool(x, rois, 2, 3, 0.5), layers.roi_align(x, rois, 2, 3, 0.5, 2)]
    yield [layers.psroi_pool(x, rois, 2, 0.5, 2, 2), layers.prroi_pool(x, rois, 0.5, 2, 2)]
    boxes, offsets = declare(fluid, -1, 4), declare(fluid, -1, dtype="int64")
    yield [
        layers.roi_pool(x, boxes, rois_lod=offsets),
        layers.roi_align(x, boxes, rois_lod=offsets),
    ]
    trans = declare(fluid, -1, 2, 2, 2)
    yield layers.deformable_roi_pooling(x, rois, trans, pooled_height=2, pooled_width=2)


@differs("Fluid loses the LoD", (r"(ctc_greedy_decoder_0.tmp_0 INT64\S+)", r"\1 lod=1"))
def tagging(fluid):
    layers, x = fluid.layers, declare(fluid, -1, 5, lod=1)
    label, attr = declare(fluid, -1, 1, dtype="int64", lod=1), fluid.ParamAttr("crfw")
    yield [layers.linear_chain_crf(x, label, attr), layers.crf_decoding(x, attr)]
    yield [layers.crf_decoding(x, attr, label), layers.chunk_eval(label, label, "IOB", 2, [1])]
    undeclared = declare(fluid, -1, 5), declare(fluid, -1, 1, dtype="int64")
    yield layers.linear_chain_crf(*undeclared, attr)
    padded, lengths = declare(fluid, -1, 7, 5), declare(fluid, -1, 1, dtype="int64")
    labels = declare(fluid, -1, 7, 1, dtype="int64")
    yield layers.linear_chain_crf(padded, labels, attr, lengths)
    yield layers.crf_decoding(padded, attr, length=lengths)
    yield [layers.ctc_greedy_decoder(x, 4), layers.ctc_greedy_decoder(padded, 4, lengths, -1)]
    yield [layers.row_conv(x, 2, act="relu"), layers.row_conv(padded, 1)]
    yield [layers.add_position_encoding(declare(fluid, -1, 4, lod=1), 1.0, 2.0)]
    dense, offsets = declare(fluid, -1, 5), declare(fluid, -1, dtype="int32")
    yield [layers.lod_reset(dense, declare(fluid, -1, 1, lod=2)), layers.lod_reset(x, offsets)]
    yield [layers.lod_reset(dense, target_lod=[0, 2, 5]), layers.lod_append(x, [0, 1, 2])]


def scores(fluid):
    layers, x, one = fluid.layers, declare(fluid, -1, 5, lod=1), declare(fluid, -1, 1, lod=1)
    label = declare(fluid, -1, 1, dtype="int64")
    yield [layers.log_loss(one, one), layers.smooth_l1(x, x), layers.smooth_l1(x, x, x, x, 2.0)]
    yield [layers.dice_loss(x, label), layers.label_smooth(x), layers.mean_iou(label, label, 3)]
    yield layers.label_smooth(x, declare(fluid, 1, 5), 0.2)
