"""The loop behind `Executor.train_from_dataset` and `infer_from_dataset`."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fluidjax.fluid.data_feeder import FeedValueError
from fluidjax.fluid.dataset import DatasetBase
from fluidjax.fluid.framework import default_main_program
from fluidjax.parallel import processes
from fluidjax.parallel.executor import across_processes
from fluidjax.runtime.executor import Executor, fetch_names
from fluidjax.runtime.scope import Scope, global_scope
from fluidjax.runtime.tensor import LoDTensor

_C_TYPES = {"float32": "float", "float64": "double", "int32": "int", "int64": "int64_t"}


class FetchHandler:
    """Override `handler` to see the variables of `var_dict` every `period_secs` of a pass."""

    def __init__(self, var_dict: Mapping[str, Any] | None = None, period_secs: float = 60) -> None:
        if var_dict is None:
            raise FeedValueError("a FetchHandler needs a var_dict, from labels to variables")
        self.var_dict, self.period_secs = var_dict, period_secs

    def handler(self, res_dict: Mapping[str, Any]) -> None:
        print(*(f"{label}[0]: {np.atleast_1d(value)[0]}" for label, value in res_dict.items()))


def run_from_dataset(
    self: Executor,
    program: Any = None,
    dataset: DatasetBase | None = None,
    scope: Scope | None = None,
    thread: int = 0,
    debug: bool = False,
    fetch_list: Sequence[Any] | None = None,
    fetch_info: Sequence[str] | None = None,
    print_period: int = 100,
    fetch_handler: FetchHandler | None = None,
) -> None:
    """Run the program, optimizer ops and all, once for each batch of the dataset.

    Steps run one after another, so the result does not depend on the number of threads.

    Args:
        thread: How many files are read at once, if not the dataset's own number.
        debug: Whether to print the speed, and the time spent waiting for data, at the end.
        fetch_list: Variables to print every `print_period` batches, labelled by `fetch_info`.
    """
    if not isinstance(dataset, DatasetBase):
        raise FeedValueError(f"expected a dataset from DatasetFactory, not {dataset!r}")
    program, scope = program or default_main_program(), scope or global_scope()
    compiled, program = program, getattr(program, "_program", program)
    # As in Fluid, the places of a compiled program go unused, unless there are other trainers.
    parallel = getattr(compiled, "_parallel", None) or across_processes(program, self.place)
    with_others = parallel is not None and parallel.spans_processes
    to_run = compiled if with_others else program
    printed = fetch_names(fetch_list)
    labels = printed if fetch_info is None else fetch_info
    if len(labels) != len(printed) or (printed and print_period < 1):
        raise FeedValueError("each fetch needs one fetch_info, and a print_period of 1 or more")
    handled = {
        label: fetch_names(variable)[0]
        for label, variable in (fetch_handler.var_dict if fetch_handler else {}).items()
    }
    # Every step fetches the same, so as to compile once. What is in the scope can wait there.
    variables = program.global_block().vars
    in_scope = {name for name, variable in variables.items() if variable.persistable}
    fetched = [
        name for name in dict.fromkeys([*printed, *handled.values()]) if name not in in_scope
    ]

    results: list[LoDTensor] = []

    def value_of(name: str) -> LoDTensor:
        if name in fetched:
            return results[fetched.index(name)]
        return LoDTensor.holding(scope.snapshot([name])[name])

    started = last_handled = time.monotonic()
    steps, running = 0, 0.0
    with dataset._feed_for_pass(thread).batches() as batches:
        for steps, batch in enumerate(batches, 1):
            before = time.monotonic()
            feed = {name: value for name, value in batch.items() if name in variables}
            results = self.run(to_run, feed, fetched, scope=scope, return_numpy=False)
            running += time.monotonic() - before
            if printed and steps % print_period == 0:
                for label, name in zip(labels, printed, strict=True):
                    print(_describe(label, name, value_of(name)), flush=True)
            if fetch_handler and before - last_handled >= fetch_handler.period_secs:
                fetch_handler.handler(
                    {label: np.array(value_of(n)) for label, n in handled.items()}
                )
                last_handled = before
    if parallel and with_others:
        parallel.scope = scope
        processes.end_pass()
    if debug:
        total = time.monotonic() - started
        print(
            f"{steps} batches in {total:.3f} s, of which {total - running:.3f} s outside the steps"
        )


def _describe(label: str, name: str, tensor: LoDTensor) -> str:
    """The layout in which Fluid prints a tensor, since people parse their logs."""
    array = np.array(tensor)
    lod = "".join("{" + ", ".join(map(str, level)) + "}" for level in tensor.lod())
    spelling = "d" if array.dtype.kind in "biu" else "g"
    lines = [
        f"{label}\t{name}\t\tlod: {{{lod}}}",
        f"dim: {', '.join(map(str, array.shape))}",
        "layout: NCHW",
        f"dtype: {_C_TYPES.get(array.dtype.name, array.dtype.name)}",
        f"data: [{' '.join(format(value, spelling) for value in array.ravel().tolist())}]",
        "",
    ]
    return "\n\t".join(lines)
