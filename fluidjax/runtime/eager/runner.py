"""Running eager ops: each at once in NumPy, until a trace has repeated often enough to compile.

From then on, ops that follow that trace are only noted, and run together when it ends. Their
shapes are known to fit, and their checks are made at once, so an error is never put off.
"""

from __future__ import annotations

import dataclasses
import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from fluidjax.bridge.numpy_program import Work
from fluidjax.bridge.op_kernels import Backward
from fluidjax.cache import Cache
from fluidjax.numpy_tier import xla
from fluidjax.runtime.eager.ops import Compute, EagerOp, Gradient
from fluidjax.runtime.eager.traces import Step, Trace, TraceState, result_names
from fluidjax.runtime.eager.values import LOCK, NOTHING, Form, Value, zeros
from fluidjax.runtime.executable import Executable
from fluidjax.runtime.options import Options
from fluidjax.runtime.tiers import SAME_SHAPE, Count, History

_LONGEST_TRACE, _PATHS_KEPT, _EXECUTABLES_KEPT, _WORK_KEPT = 16_384, 256, 128, 1024
# What a call of compiled code costs, in `Count`'s microseconds. A smaller trace stays in NumPy.
_CALL = 200

_executables: Cache[Executable] = Cache(_EXECUTABLES_KEPT)


class _Expected(NamedTuple):
    """A step of some trace that is compiled, and the steps that have followed it."""

    forms: Sequence[Form]
    check: Callable[[list[Any]], object] | None
    following: dict[Step, _Expected]


class Runner:
    """Runs the ops of one eager session. Its callers hold the `LOCK`."""

    def __init__(self, device: Any, options: Options) -> None:
        self._device, self._options, self._history = device, options, History()
        self._first_steps: dict[Step, _Expected] = {}
        self._paths, self._work, self._usual = 0, dict[str, Work](), dict[str, str]()
        self._begin()

    def _begin(self) -> None:
        self._trace, self._is_over, self._opener = Trace(self.end), False, None
        # What may come next, as long as all the steps so far have been put off.
        self._expected: dict[Step, _Expected] | None = self._first_steps

    def end_soon(self) -> None:
        """Begin a new trace at the next op. Whatever is dropped until then is never computed."""
        self._is_over = True

    def enter(self, marker: Any) -> None:
        """Note a place in the user's loop, so that coming back to it ends the trace."""
        if self._opener is None:
            self._opener = marker
        elif self._opener is marker:
            self.end()
            self._opener = marker

    def run(
        self, op: EagerOp | Gradient, values: list[Value], compute: Compute
    ) -> tuple[list[Value], Backward | None]:
        """The results of an op, and its pullback if `compute` has run and kept one."""
        if self._is_over:
            self.end()
        for index in op.inspects:
            values[index].settle()
        if not (op.compiles and self._joins(values)):
            return self._run_apart(op, values, compute)
        try:
            return self._run_step(op, values, compute)
        except BaseException:
            self._is_over = True  # It may have numbered inputs that no step reads.
            raise

    def _joins(self, values: list[Value]) -> bool:
        """Ids are prepared outside the trace, so that they are at hand for the checks on them."""
        trace, joins = self._trace, False
        for value in values:
            form = value.form
            if not form.is_regular:
                return False
            if form.is_float or (value.trace is trace and value.number not in trace.inputs):
                joins = True
        return joins

    def _run_apart(
        self, op: EagerOp | Gradient, values: list[Value], compute: Compute
    ) -> tuple[list[Value], Backward | None]:
        if isinstance(op, EagerOp) and op.definition.traits.measures:
            data = [x.form.made_of(zeros) if x.form.is_regular else x.read() for x in values]
        else:
            data = [value.read() for value in values]
        return _computed(compute, data)

    def _run_step(
        self, op: EagerOp | Gradient, values: list[Value], compute: Compute
    ) -> tuple[list[Value], Backward | None]:
        trace, wiring = self._trace, list[Any]()
        forms, refs = trace.forms, trace.values
        for value in values:
            if value.trace is trace:
                wiring.append(value.number)
                continue
            value.settle()
            number = len(forms)
            if value.trace is not None:
                trace.recurring.add(number)
            trace.inputs[number] = None if self._expected is None else value.data
            forms.append(value.form)
            refs.append(weakref.ref(value))
            value.trace, value.number = trace, number
            wiring.append(value.form)
        step, first, pullback = (op, *wiring), len(forms), None
        if self._expected is not None and (expected := self._expected.get(step)):
            if expected.check:
                with jax.enable_x64(True), np.errstate(all="ignore"):
                    expected.check(values)
            results = [NOTHING if x is NOTHING.form else Value(None, x) for x in expected.forms]
            self._expected = expected.following
        else:
            if self._expected is not None:
                self._leave_path()
            results, pullback = _computed(compute, [value.on_host() for value in values])
        forms += [value.form for value in results]
        trace.steps.append(step)
        for number, value in enumerate(results, first):
            if value is NOTHING:
                value = Value(None, value.form)  # It only holds the place.
            value.trace, value.number = trace, number
            refs.append(weakref.ref(value))
        for output, source in op.overwrites.items():
            old = trace.heirs.pop(values[source].number, values[source].number)
            if old in trace.inputs:
                trace.heirs[first + output] = old
        if len(trace.steps) >= _LONGEST_TRACE:
            self._is_over = True
        return results, pullback

    def _leave_path(self) -> None:
        """The step is not one that was expected, so catch up in NumPy."""
        if self._trace.steps:
            self._execute(self._trace.live(), {}, compiled=False)
        self._trace.inputs, self._expected = dict.fromkeys(self._trace.inputs), None

    def end(self) -> None:
        """Compute all that is still wanted of this trace, and begin another."""
        with LOCK():
            trace = self._trace
            if not trace.steps:
                return self._finish()
            name = str(hash(tuple(trace.steps)))
            count = self._count(name)
            if self._expected is None:
                try:
                    if 0 < count.due <= count.calls + 1:
                        self._learn()
                finally:
                    self._finish()
                return None
            if _is_due(count) and name not in self._usual:
                gc.collect()  # Tracing leaves cycles, which hold values that nobody wants.
            live = trace.live()
            donations = trace.donations(live)
            if _is_due(count):
                # If the script holds other values than it usually does, that is other code.
                held = str(hash((name, *live, None, *donations)))
                if self._usual.setdefault(name, held) != held:
                    count = self._count(held)
            compiled = _is_due(count) and xla.is_usable()
            return self._execute(live, donations if compiled else {}, compiled, self._finish)

    def _finish(self) -> None:
        self._trace.close()
        self._begin()

    def _count(self, name: str) -> Count:
        trace = self._trace
        if self._options.tier == "numpy" or len(trace.steps) >= _LONGEST_TRACE:
            return Count()
        at_once = self._options.tier == "xla" or self._device.platform != "cpu"
        if len(self._work) > _WORK_KEPT:
            self._work.clear()
        work = self._work[name] = self._work.get(name) or trace.work()
        once = Count()
        once.add(work, 0)
        if once.loss < _CALL and not at_once:
            return Count()
        count = self._history.count("eager", name, SAME_SHAPE, at_once)
        count.add(work, 0)
        return count

    def _learn(self) -> None:
        """Expect this trace from now on, unless one of its ops turns out to forbid that."""
        trace, checks, path = self._trace, dict[Any, Any](), []
        for op, inputs, outputs in trace.calls():
            forward = op if isinstance(op, EagerOp) else op.forward
            key = forward, (forms := tuple(trace.forms[n] for n in inputs[: len(forward.inputs)]))
            if key not in checks:
                with jax.enable_x64(True):
                    checks[key] = forward.checker(forms) if forward.compiles else None
            results = [trace.forms[n] for n in outputs]
            if not all(form.is_regular or form is NOTHING.form for form in results):
                forward.compiles = False
            if op.compiles and all(inputs[index] in trace.inputs for index in op.inspects):
                path.append(_Expected(results, checks[key] if op is forward else None, {}))
        if len(path) < len(trace.steps):
            return
        self._paths += 1
        if self._paths > _PATHS_KEPT:
            self._first_steps, self._paths, self._usual = {}, 1, {}
        following = self._first_steps
        for step, expected in zip(trace.steps, path, strict=True):
            following = following.setdefault(step, expected).following

    def _execute(
        self,
        live: dict[int, Value],
        donations: dict[int, int],
        compiled: bool,
        then: Callable[[], None] = lambda: None,
    ) -> None:
        """Run the steps that were put off. If that is interrupted early, they stay so."""
        trace, options = self._trace, self._options
        if not live:
            return then()
        key = (tuple(trace.steps), tuple(live), tuple(donations), compiled, self._device, options)

        def make() -> Executable:
            tier: Any = {"tier": "xla"} if compiled else {"tier": "numpy", "optimize": False}
            computation = trace.computation(live, donations)
            return Executable(computation, self._device, dataclasses.replace(options, **tier))

        names = result_names(live, donations)
        state = TraceState(trace, {name: live[number] for name, number in names.items()})
        try:
            with jax.core.eval_context():
                _executables.get(key, make).run(state, {})
        finally:
            if state.is_written:
                then()


def _is_due(count: Count) -> bool:
    return 0 < count.due <= count.calls


def _computed(compute: Compute, data: list[Any]) -> tuple[list[Value], Backward | None]:
    with jax.enable_x64(True), np.errstate(all="ignore"):
        results, pullback = compute(data)
    return list(map(Value.of, results)), pullback
