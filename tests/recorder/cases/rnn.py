"""Recurrent networks.

Fluid gives the gradient of a recurrent op's Input no LoD, so whole programs cover that one.
"""

import numpy as np

from tests.recorder import PADDLE_2, Op, Steps, case

WIDTH = 2


def activations(draw, *names):
    return {name: draw.choice("sigmoid", "tanh", "relu", "identity") for name in names}


def many_lengths(draw):
    """More sequences than lanes, so that some wrap from one lane to the next."""
    return [*draw.lengths(10), 7]


@case
def lstm(draw):
    for reverse in (False, True):
        lengths = many_lengths(draw)
        yield Op(
            "lstm",
            Input=draw.sequences(lengths, 4 * WIDTH),
            Weight=draw.floats(WIDTH, 4 * WIDTH),
            Bias=draw.floats(1, 7 * WIDTH),
            H0=draw.floats(len(lengths), WIDTH),
            C0=draw.floats(len(lengths), WIDTH),
            is_reverse=reverse,
            grad="Weight Bias H0 C0",
        )
    yield Op(
        "lstm",
        Input=draw.sequences([2, 0, 3], 4 * WIDTH),
        Weight=draw.floats(WIDTH, 4 * WIDTH),
        Bias=draw.floats(1, 4 * WIDTH),
        use_peepholes=False,
        grad="Weight Bias",
        **activations(draw, "gate_activation", "cell_activation", "candidate_activation"),
    )
    x, c = draw.floats(3, 4 * WIDTH), draw.floats(3, WIDTH)
    yield Op("lstm_unit", X=x, C_prev=c, forget_bias=0.5, grad="X C_prev")


@case
def lstmp(draw):
    def builder(options):
        def build(fluid):
            layers, x = fluid.layers, fluid.data("x", [None, 2], lod_level=1)
            h0, c0 = (layers.fc(layers.sequence_pool(x, "sum"), n) for n in (WIDTH, 3))
            gates = layers.fc(x, 12)
            out, cell = layers.dynamic_lstmp(gates, 12, WIDTH, h_0=h0, c_0=c0, **options)
            fluid.optimizer.SGD(1.0).minimize(layers.reduce_sum(out))
            return [out, cell]

        return build

    for options in [
        {"cell_clip": 0.3, "proj_clip": 0.1, "is_reverse": True},
        {"cell_activation": "sigmoid", "proj_activation": "relu"},
        {"proj_activation": "identity"},
    ]:
        yield Steps(builder(options), [{"x": draw.sequences(draw.lengths(3), 2)}])


@case
def gru(draw):
    weight, bias = draw.floats(WIDTH, 3 * WIDTH), draw.floats(1, 3 * WIDTH)
    lengths = many_lengths(draw)
    yield Op(
        "gru",
        Input=draw.sequences(lengths, 3 * WIDTH),
        Weight=weight,
        Bias=bias,
        H0=draw.floats(len(lengths), WIDTH),
        is_reverse=True,
        grad="Weight Bias H0",
    )
    yield Op(
        "gru",
        Input=draw.sequences([2, 0, 3], 3 * WIDTH),
        Weight=weight,
        origin_mode=True,
        grad="Weight",
        **activations(draw, "activation", "gate_activation"),
    )
    yield Op(
        "gru_unit",
        Input=draw.floats(3, 3 * WIDTH),
        HiddenPrev=draw.floats(3, WIDTH),
        Weight=weight,
        Bias=bias,
        activation=draw.int(0, 4),
        gate_activation=draw.int(0, 4),
        origin_mode=draw.bool(),
        grad="Input HiddenPrev Weight Bias",
    )


@case
def training(draw):
    def build(fluid):
        layers = fluid.layers
        x = fluid.data("x", [None, 3], lod_level=1)
        x, _ = layers.dynamic_lstm(layers.fc(x, 4 * WIDTH), 4 * WIDTH, is_reverse=True)
        x = layers.dynamic_gru(layers.fc(x, 3 * WIDTH), WIDTH)
        loss = layers.reduce_sum(layers.row_conv(x, 2))
        fluid.optimizer.SGD(1.0).minimize(loss)
        return [loss]

    yield Steps(build, [{"x": draw.sequences(many_lengths(draw), 3)}])


@case
def fused(draw):
    lengths = draw.lengths(3)
    x, h0, c0 = draw.sequences(lengths, 3), draw.floats(3, WIDTH), draw.floats(3, WIDTH)
    yield Op(
        "fusion_gru",
        X=x,
        WeightX=draw.floats(3, 3 * WIDTH),
        WeightH=draw.floats(WIDTH, 3 * WIDTH),
        Bias=draw.floats(1, 3 * WIDTH),
        H0=h0,
        is_reverse=draw.bool(),
    )
    shared = {"WeightH": draw.floats(WIDTH, 4 * WIDTH), "Bias": draw.floats(1, 7 * WIDTH)}
    shared.update(H0=h0, C0=c0, is_reverse=draw.bool())
    yield Op("fusion_lstm", X=x, WeightX=draw.floats(3, 4 * WIDTH), **shared)
    ids = draw.ragged(draw.ints(sum(lengths), 1, high=5), lengths)
    yield Op("fused_embedding_fc_lstm", Ids=ids, Embeddings=draw.floats(5, 4 * WIDTH), **shared)
    yield Op(
        "attention_lstm",
        X=x,
        C0=c0,
        H0=h0,
        AttentionWeight=draw.floats(3 + WIDTH, 1),
        AttentionBias=draw.floats(1, 1, low=0),
        AttentionScalar=draw.floats(1, 1, low=1, high=2),
        AttentionScalarBias=draw.floats(1, 1, low=-0.2),
        LSTMWeight=draw.floats(3 + WIDTH, 4 * WIDTH),
        LSTMBias=draw.floats(1, 4 * WIDTH),
    )


@case
def rnn(draw):
    for mode, gates, layers, ways, lengths in [
        ("LSTM", 4, 2, 2, [4, 1, 3]),
        ("LSTM", 4, 1, 1, [4, 1, 3]),
        ("GRU", 3, 1, 2, None),
        ("RNN_TANH", 1, 2, 2, None),
        ("RNN_RELU", 1, 1, 1, [3, 4, 1]),
    ]:
        inputs = [3] * ways + [ways * WIDTH] * (ways * (layers - 1))
        matrices = [draw.floats(gates * WIDTH, n) for size in inputs for n in (size, WIDTH)]
        states = [draw.floats(layers * ways, 3, WIDTH) for _ in range(1 + (mode == "LSTM"))]
        yield Op(
            "rnn",
            Input=draw.floats(4, 3, 3),
            PreState=states,
            WeightList=matrices + [draw.floats(gates * WIDTH) for _ in matrices],
            SequenceLength=lengths and np.array(lengths, "int32"),
            mode=mode,
            num_layers=layers,
            is_bidirec=ways == 2,
            input_size=3,
            hidden_size=WIDTH,
            outputs=f"Out State*{len(states)} DropoutState? Reserve?",
            # Paddle's gradient is wrong for the reverse direction of a short sequence.
            grad="" if lengths and ways == 2 else "Input PreState WeightList",
            paddle=PADDLE_2,
        )
