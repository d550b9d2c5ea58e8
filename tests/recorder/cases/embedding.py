import numpy as np

from tests.recorder import PADDLE_2, Op, case


@case
def lookups(draw):
    table, ids = draw.floats(4, 3), draw.ragged(draw.ints(7, 1, high=4), [3, 0, 4])
    for sparse in (False, True):
        options = {"W": table, "is_sparse": sparse, "padding_idx": 1, "grad": "W"}
        yield Op("lookup_table", Ids=ids, **options)
        yield Op("lookup_table_v2", Ids=draw.ints(2, 3, high=4), **options)
    ids = draw.ints(5, high=4, dtype="int32")
    yield Op("lookup_table_v2", W=table, Ids=ids, grad="W", paddle=PADDLE_2)
    yield Op("lookup_table_v2", W=table, Ids=np.array(2), grad="W", paddle=PADDLE_2)


@case
def packed(draw):
    levels = draw.ints(4, 8, high=256, dtype="uint8").view("float32")
    table = np.hstack([draw.floats(4, 1, high=0), draw.floats(4, 1, low=0), levels])
    yield Op("lookup_table_dequant", W=table, Ids=draw.ints(6, 1, high=4), padding_idx=2)
