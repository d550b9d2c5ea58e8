"""Message passing. No edge leads to the nodes 0 and 3, and one edge comes twice."""

import numpy as np

from tests.recorder import PADDLE_2, Op, case

SOURCES, TARGETS = np.int64([0, 2, 2, 3, 1]), np.int64([1, 1, 1, 2, 2])
EDGES = {"Src_index": SOURCES, "Dst_index": TARGETS, "outputs": "Out Dst_count?"}


@case
def nodes(draw):
    def send(x, **more):
        return Op("graph_send_recv", X=x, paddle=PADDLE_2, **EDGES, **more)

    for reduce_op in ["SUM", "MEAN", "MAX", "MIN"]:
        yield send(draw.floats(4, 3), reduce_op=reduce_op, grad="X")
    yield send(draw.floats(4, 2, 2), reduce_op="MEAN", out_size=[6], grad="X")
    yield send(draw.floats(4), reduce_op="MAX", Out_size=np.int32([3]))
    yield send(np.int32([[1], [2], [-7], [5]]), reduce_op="MEAN")


@case
def edges(draw):
    for message_op, reduce_op in [("ADD", "MEAN"), ("MUL", "SUM"), ("MUL", "MAX"), ("ADD", "MIN")]:
        given = {"X": draw.floats(4, 2, 3), "Y": draw.floats(5, 3), "grad": "X Y", **EDGES}
        how = {"message_op": message_op, "reduce_op": reduce_op}
        yield Op("graph_send_ue_recv", paddle=PADDLE_2, **given, **how)


@case
def pairs(draw):
    def send(x, y, **more):
        ends = {"src_index": SOURCES, "dst_index": TARGETS}
        return Op("graph_send_uv", x=x, y=y, outputs="out", paddle=PADDLE_2, **ends, **more)

    for message_op in ["ADD", "MUL"]:
        yield send(draw.floats(4, 2, 1), draw.floats(4, 1, 3), message_op=message_op, grad="x y")
    # Where the ranks differ, Paddle's gradient is misplaced: it reaches nodes without an edge.
    yield send(draw.floats(4, 2, 1), draw.floats(4, 3))
