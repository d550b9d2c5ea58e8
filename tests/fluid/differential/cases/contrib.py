from tests.fluid.differential import declare, differs

_NAMES = """
    shuffle_batch partial_concat partial_sum fused_embedding_seq_pool multiclass_nms2 tdm_child
    tdm_sampler match_matrix_tensor var_conv_2d sequence_topk_avg_pooling ctr_metric_bundle
    basic_gru basic_lstm BasicGRUUnit BasicLSTMUnit fused_elemwise_activation tree_conv
    search_pyramid_hash rank_attention
"""
SIGNATURES = [f"contrib.layers.{name}" for name in _NAMES.split()]


@differs("The seed has no declared shape.", (r"INT64\[0\]", "INT64[]"))
def recommendation(fluid):
    layers, x = fluid.contrib.layers, declare(fluid, -1, 6)
    yield [layers.shuffle_batch(x, 3), layers.partial_concat([x, x], 1, 2)]
    yield layers.partial_sum([x, x], 2)
    ids = declare(fluid, -1, 1, dtype="int64", lod=1)
    yield layers.fused_embedding_seq_pool(ids, [9, 4], True, -2)
    yield layers.multiclass_nms2(declare(fluid, -1, 5, 4), declare(fluid, -1, 3, 5), 0.1, 4, 3)


def trees(fluid):
    x = declare(fluid, -1, 1, dtype="int32")
    yield fluid.contrib.layers.tdm_child(x, 7, 2, dtype="int64")
    yield fluid.contrib.layers.tdm_sampler(x, [1, 2], [2, 4], 4)


@differs("These have a LoD.", (r"(var (sequence_topk\S+0|var_conv\S+p_[02]) FP32\S+)", r"\1 lod=1"))
def matching(fluid):
    layers, x, y = fluid.contrib.layers, declare(fluid, -1, 6, lod=1), declare(fluid, -1, 6, lod=1)
    scores, _ = layers.match_matrix_tensor(x, y, 2, "relu")
    images = layers.var_conv_2d(scores, x, y, 2, 3, [3, 1], act="relu")
    return layers.sequence_topk_avg_pooling(images, x, y, [1, 3], 3)


def stacked_gru(fluid):
    x, lengths = declare(fluid, -1, 5, 3), declare(fluid, -1, dtype="int64")
    attrs = {"param_attr": fluid.ParamAttr("w"), "bias_attr": fluid.ParamAttr("b")}
    return fluid.contrib.layers.basic_gru(x, None, 4, 2, lengths, 0.1, True, **attrs)


def stacked_lstm(fluid):
    x = declare(fluid, 5, -1, 3)
    return fluid.contrib.layers.basic_lstm(x, None, None, 4, 2, None, 0.1, batch_first=False)


def memory_usage(fluid):
    fluid.layers.fc(declare(fluid, -1, 30), 20, act="relu")
    for batch in (1, 64, 65536):
        low, high, unit = fluid.contrib.memory_usage(fluid.default_main_program(), batch)
        yield round(low, 6), round(high, 6), unit


@differs("Fluid declares a variable that no op writes.", (r"  var rank_attention_0.tmp_1 .*\n", ""))
def fused_and_structured(fluid):
    layers, x = fluid.contrib.layers, declare(fluid, -1, 4)
    yield layers.fused_elemwise_activation(x, x, "relu,elementwise_add")
    yield layers.tree_conv(declare(fluid, -1, 5, 3), declare(fluid, -1, 4, 2, dtype="int32"), 6, 2)
    yield layers.rank_attention(x, declare(fluid, -1, 7, dtype="int32"), [36, 2], None)
    ids = declare(fluid, -1, 1, dtype="int32", lod=1)
    yield layers.search_pyramid_hash(ids, 8, 20, 3, 4, 0.1, 1, True, 16, 17, 1, 0.01)
