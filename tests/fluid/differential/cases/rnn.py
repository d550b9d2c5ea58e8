from tests.fluid.differential import declare, differs

_NAMES = """
    GRUCell LSTMCell BeamSearchDecoder rnn dynamic_decode TrainingHelper GreedyEmbeddingHelper
    SampleEmbeddingHelper BasicDecoder dynamic_lstm dynamic_lstmp dynamic_gru gru_unit lstm_unit
    lstm beam_search beam_search_decode RNNCell.get_initial_states Decoder.step Decoder.finalize
    BeamSearchDecoder.tile_beam_merge_with_batch DecodeHelper.next_inputs DecodeHelper.sample
    Uniform Normal Categorical MultivariateNormalDiag Uniform.sample Normal.log_prob
"""
SIGNATURES = [f"layers.{name}" for name in _NAMES.split()]


def fused_sequences(fluid):
    layers, x, state = fluid.layers, declare(fluid, -1, 12, lod=1), declare(fluid, -1, 3)
    yield layers.dynamic_lstm(x, 12)
    yield layers.dynamic_lstm(x, 12, state, state, "w", None, False, True, "relu", name="back")
    yield layers.dynamic_lstmp(x, 12, 2)
    yield layers.dynamic_lstmp(x, 12, 3, h_0=state, c_0=state, cell_clip=2.0, proj_clip=1.0)
    yield layers.dynamic_gru(x, 4)
    yield layers.dynamic_gru(x, 4, None, False, True, "relu", "relu", declare(fluid, -1, 4), True)


def fused_steps(fluid):
    layers, x, state = fluid.layers, declare(fluid, -1, 12), declare(fluid, -1, 4)
    yield layers.gru_unit(x, state, 12)
    yield layers.gru_unit(x, state, 12, bias_attr=False, origin_mode=True)
    yield layers.lstm_unit(x, state, state, 1.0)


@differs("Both directions are in the output.", (r"(lstm_1.tmp_0 FP32\[7,-1),4", r"\1,8"))
def cudnn_lstm(fluid):
    x, state = declare(fluid, 7, -1, 5), declare(fluid, 2, -1, 4)
    yield fluid.layers.lstm(x, state, state, 7, 4, 2, 0.1)
    state = declare(fluid, 4, -1, 4)
    yield fluid.layers.lstm(x, state, state, 7, 4, 2, is_bidirec=True, is_test=True)


def gru_cell(fluid):
    layers, x = fluid.layers, declare(fluid, -1, 5, 3)
    yield layers.rnn(layers.GRUCell(4), x)
    named = layers.GRUCell(4, fluid.ParamAttr("w"), fluid.ParamAttr("b"), activation=layers.relu)
    yield layers.rnn(
        named, x, declare(fluid, -1, 4), declare(fluid, -1, dtype="int64"), False, True
    )


def lstm_cell(fluid):
    layers, x, lengths = fluid.layers, declare(fluid, 5, -1, 3), declare(fluid, -1, dtype="int64")
    cell = layers.LSTMCell(4, forget_bias=0.5)
    yield layers.rnn(cell, x, sequence_length=lengths, time_major=True)
    yield cell.get_initial_states(x, [2, 3], "float64", 1, 1)


def _decoder_parts(fluid):
    def embed(ids):
        return fluid.embedding(ids, [7, 3], param_attr="table")

    def project(x):
        return fluid.layers.fc(x, 7, len(x.shape) - 1, "w", False)

    return fluid.layers.GRUCell(4), embed, project, declare(fluid, -1, 4)


def beam_decoder(fluid):
    cell, embed, project, state = _decoder_parts(fluid)
    decoder = fluid.layers.BeamSearchDecoder(cell, 0, 1, 2, embed, project)
    yield decoder.tile_beam_merge_with_batch(declare(fluid, -1, 5, 6), 2)
    yield fluid.layers.dynamic_decode(decoder, state, 5, return_length=True)


def beam_decoder_for_test(fluid):
    cell, embed, project, state = _decoder_parts(fluid)
    decoder = fluid.layers.BeamSearchDecoder(cell, 0, 1, 2, embed, project)
    return fluid.layers.dynamic_decode(decoder, state, None, True, True, True)


def teacher_forcing(fluid):
    cell, _, project, state = _decoder_parts(fluid)
    x, lengths = declare(fluid, -1, 5, 3), declare(fluid, -1, dtype="int64")
    decoder = fluid.layers.BasicDecoder(cell, fluid.layers.TrainingHelper(x, lengths), project)
    return fluid.layers.dynamic_decode(decoder, state, impute_finished=True)


def greedy_and_sampled(fluid):
    layers, (cell, embed, project, state) = fluid.layers, _decoder_parts(fluid)
    starts = declare(fluid, -1, dtype="int64")
    for helper in [
        layers.GreedyEmbeddingHelper(embed, starts, 1),
        layers.SampleEmbeddingHelper(embed, starts, 1, 0.5, 3),
    ]:
        yield layers.dynamic_decode(layers.BasicDecoder(cell, helper, project), state, 5)


def lod_beam_search(fluid):
    layers, ids = fluid.layers, declare(fluid, -1, 1, dtype="int64", lod=2)
    before, scores = declare(fluid, -1, 1, lod=2), declare(fluid, -1, 3, lod=2)
    yield layers.beam_search(ids, before, None, scores, 2, 1, is_accumulated=False)
    candidates = declare(fluid, -1, 3, dtype="int64", lod=2)
    yield layers.beam_search(ids, before, candidates, scores, 2, 1, return_parent_idx=True)
    i = layers.fill_constant([1], "int64", 0)
    yield layers.beam_search_decode(layers.array_write(ids, i), layers.array_write(before, i), 2, 1)
