"""CRFs, CTC, and the metrics of tagging."""

import numpy as np

from tests.recorder import PADDLE_2, Op, Steps, case


def tokens(draw, lengths, **options):
    return draw.ragged(draw.ints(sum(lengths), 1, **options), lengths)


@case
def crf(draw):
    lengths, transition = [3, 0, 1, *draw.lengths(7)], draw.floats(5, 3)
    ragged = {"Emission": draw.sequences(lengths, 3), "Transition": transition}
    padded = {"Emission": draw.floats(3, 4, 3), "Transition": transition}
    padded["Length"] = np.array([[4, 0, 2]], "int64")
    for inputs, label in [
        (ragged, tokens(draw, lengths, high=3)),
        (padded, draw.ints(3, 4, high=3)),
    ]:
        yield Op("linear_chain_crf", Label=label, grad="Emission Transition", **inputs)
        yield Op("crf_decoding", **inputs)
        yield Op("crf_decoding", Label=label, **inputs)


@case
def viterbi_decode(draw):
    inputs = {"Input": draw.floats(4, 6, 5), "Transition": draw.floats(5, 5), "paddle": PADDLE_2}
    for lengths in [3, 0, 1, 5], [6, 6, 2, 4], [1, 1, 1, 1]:
        for ends in True, False:
            yield Op("viterbi_decode", Length=np.int64(lengths), include_bos_eos_tag=ends, **inputs)


@case
def warpctc(draw):
    # The second has no label, and the third has repeats that do not fit in its steps.
    label = draw.ragged(np.array([[1], [1], [2], [3], [3], [2]], "int32"), [3, 0, 2, 1])
    logits = draw.sequences([6, 2, 2, 1], 4)
    yield Op("warpctc", Logits=logits, Label=label, norm_by_times=True, grad="Logits")
    yield Op(
        "warpctc",
        Logits=draw.floats(6, 2, 4),
        Label=draw.ints(2, 3, high=3, dtype="int32"),
        LogitsLength=np.array([4, 6], "int64"),
        LabelLength=np.array([2, 3], "int64"),
        blank=3,
        grad="Logits",
    )


@case
def ctc_align(draw):
    yield Op("ctc_align", Input=tokens(draw, [6, 0, 1, 5], high=3), blank=1)
    yield Op(
        "ctc_align",
        Input=draw.ints(3, 5, high=3, dtype="int32"),
        InputLength=np.array([[5], [0], [3]], "int32"),
        merge_repeated=draw.bool(),
        padding_value=9,
        outputs="Output OutputLength",
    )


@case
def nothing_decoded(draw):
    def build(fluid):
        path, label = (fluid.data(name, [None, 1], "int64", lod_level=1) for name in "xy")
        scores = fluid.layers.one_hot(path, 3)
        decoded = fluid.layers.ctc_greedy_decoder(scores, blank=0)
        distance, _ = fluid.layers.edit_distance(decoded, label)
        return [decoded, fluid.layers.scale(decoded, 1.0), distance]

    label = tokens(draw, [2, 1], low=1, high=3)
    paths = [draw.ragged(np.full((5, 1), token, "int64"), [2, 3]) for token in (0, 1, 0)]
    yield Steps(build, [{"x": path, "y": label} for path in paths])


@case
def edit_distance(draw):
    hyps, refs = tokens(draw, [5, 0, 2, 7], high=3), tokens(draw, [6, 2, 0, 4], high=3)
    yield Op("edit_distance", Hyps=hyps, Refs=refs)
    yield Op(
        "edit_distance",
        Hyps=draw.ints(3, 5, high=3),
        Refs=draw.ints(3, 4, high=3),
        HypsLength=draw.ints(3, high=6),
        RefsLength=draw.ints(3, low=1, high=5),
        normalized=True,
    )


@case
def chunk_eval(draw):
    for scheme, roles in [("IOB", 2), ("IOE", 2), ("IOBES", 4), ("plain", 1)]:
        label = draw.ints(3, 12, high=3 * roles + 1)
        guess = np.where(draw.floats(3, 12) < 0.5, label, draw.ints(3, 12, high=3 * roles + 1))
        inputs = {"Inference": guess, "Label": label}
        if scheme == "IOE":
            inputs["SeqLength"] = np.array([12, 0, 7], "int64")
        else:
            inputs = {k: draw.ragged(v.reshape(-1, 1), [9, 0, 1, 26]) for k, v in inputs.items()}
        yield Op(
            "chunk_eval", num_chunk_types=3, chunk_scheme=scheme, excluded_chunk_types=[1], **inputs
        )
