"""Writing one format into a draft, and comparing the draft with its source."""

import collections
import contextlib
import dataclasses
import importlib.util
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fluidjax.errors import FeedError, FluidError, UnsupportedError
from fluidjax.formats.checkpoints import save_variables
from fluidjax.formats.models import Layout, read_model
from fluidjax.formats.programs import serialize_program
from fluidjax.formats.variables import missing_error, needed_names, saved_variables
from fluidjax.ir import OpNode, Program
from fluidjax.ir.training import is_training
from fluidjax_converters import fluid_model, jax_source, stablehlo, weights
from fluidjax_converters.checking import in_fresh_process, plain
from fluidjax_converters.comparison import TOLERANCE, Difference, Value, compare, worst
from fluidjax_converters.reading import read_source
from fluidjax_converters.samples import Sample, Shapes, completed, run_sample, shape_of
from fluidjax_converters.sensitivity import within_noise
from fluidjax_converters.sources import CHECKED_STEPS, Feed, Source


@dataclasses.dataclass
class Job:
    to: str
    draft: Path
    inputs: Feed
    shapes: Shapes
    check: bool
    tolerance: float
    differences: list[Difference] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)

    def write_jax(self, source: Source) -> None:
        self._refuse(jax_source.obstacles(source))
        # A run shows where shapes depend on values, so a model gets one even without a check.
        samples = self._samples(source) if self.check or not source.trains else []
        jax_source.export(source, self.draft)
        segments = [] if source.trains else source.segments
        if reasons := [line for segment in segments if segment.on_host for line in segment.reasons]:
            parts = "; ".join(dict.fromkeys(reasons))
            self.notes.append(f"Call apply outside jit, since parts run on the host ({parts})")
        self._compare_fetches(source, samples)

    def write_stablehlo(self, source: Source, max_length: int, x64: bool, mlir: bool) -> None:
        if source.trains:
            raise UnsupportedError("a training program converts only with --to jax")
        self._refuse(stablehlo.obstacles(source))
        samples = self._samples(source)
        on_host = [segment for segment in source.segments if segment.on_host or segment.pinned]
        if reasons := [f"  {line}" for segment in on_host for line in segment.reasons]:
            raise UnsupportedError("\n".join([self._refusal(), *dict.fromkeys(reasons)]))
        feed = samples[0][0] if samples else {}
        given = {name: shape_of(feed[name]) for name in self.inputs}
        exported, notes = stablehlo.export(source, {**given, **self.shapes}, feed, max_length, x64)
        self.notes += notes
        self.draft.write_bytes(exported.serialize())
        if mlir:
            self.draft.with_name("mlir").write_text(exported.mlir_module(), "utf-8")
        open_batch = any("batch" in str(aval.shape) for aval in exported.in_avals)
        if self.check and open_batch and not (self.inputs or self.shapes):
            samples += [run_sample(source, {}, {}, batch_size=3)]
        self._compare_fetches(source, samples)

    def write_onnx(self, source: Source, data: Path) -> None:
        """`data` is for the weights, if one file cannot hold them."""
        onnx_model = _onnx_exporter()
        if source.trains:
            raise UnsupportedError("a training program converts only with --to jax")
        self._refuse_types(onnx_model.obstacles(source))
        samples = self._samples(source) if self.check else []
        feed = samples[0][0] if samples else completed(source, self.inputs, self.shapes)
        given = {name: shape_of(feed[name]) for name in self.inputs}
        translation = onnx_model.export(source, {**given, **self.shapes}, feed)
        is_open = not all(n.isdigit() for dims in translation.signature.dims.values() for n in dims)
        self._refuse_types(translation.obstacles, ", fix open sizes with --input-shape" * is_open)
        onnx_model.write(translation.graph, translation.constants, self.draft, data)
        self.notes += onnx_model.notes(source, translation)
        if data.exists():
            self.notes.append(f"Keep {data.name} beside it, since one file holds only 2 GB")
        if self.check and is_open:
            for shapes, batch_size in onnx_model.other_sizes(source, translation.signature, feed):
                # The source itself need not take every size that the signature allows.
                with contextlib.suppress(FeedError):
                    samples.append(run_sample(source, {}, shapes, batch_size))
            if len({str(list(map(shape_of, each.values()))) for each, _ in samples}) == 1:
                self.notes.append("It was checked at one size, since the source refused the others")
        self._compare_fetches(source, samples)
        if self.tolerance >= TOLERANCE and not all(each.passed for each in self.differences):
            self.differences = within_noise(source, samples, self.differences)
            self.notes.append(
                "Its error is beyond the tolerance, but the source itself moves about as far when "
                "its weights change by a millionth, as a quantised model does"
            )

    def write_program(
        self, whole: Program, program: Program, params: Mapping[str, Any], layout: Layout
    ) -> None:
        """Write `program`, which is `whole` or a part of it."""
        desc = program.to_proto()
        declared = saved_variables(desc)
        if missing := sorted((needed_names(desc) & declared.keys()) - params.keys()):
            raise missing_error("the source", missing)
        params = {name: value for name, value in params.items() if name in declared}
        if self.to != "fluid":
            self.write_weights(params, layout)
            return
        fluid_model.export(program, params, self.draft, layout)
        if not self.check:
            return
        try:
            if is_training(whole):
                source = Source(program, params)
            else:
                source = Source(whole, params, program.feed_names, program.fetch_names)
        except FluidError as error:
            self.notes.append(f"Only the files were compared, since it cannot run here: {error}")
            saved = read_model(self.draft)
            same = serialize_program(saved.desc) == serialize_program(program.to_proto())
            self.differences.append(Difference("program", 0 if same else np.inf, same))
            self._compare_weights(saved.params, params)
        else:
            self._compare_fetches(source, self._samples(source))

    def write_weights(self, values: Mapping[str, Any], layout: Layout) -> None:
        if self.to == "fluid":
            if layout != "separate":
                raise FluidError(f"the layout {layout} stores no names, so it needs a program")
            save_variables(self.draft, values)
        elif self.to == "npz":
            weights.write_npz(self.draft, values)
        else:
            weights.write_safetensors(self.draft, values)
        if self.check:
            self._compare_weights(weights.read_weights(self.draft), values)

    def require_agreement(self) -> None:
        if failed := [difference for difference in self.differences if not difference.passed]:
            lines = [f"  {d.name!r}: {d.mismatch or f'an error of {d.error:.3g}'}" for d in failed]
            heading = "the output differs from the source, so it was not kept:"
            advice = "If that is only rounding, pass a larger --tolerance"
            raise FluidError("\n".join([heading, *lines, advice]))

    def _refusal(self) -> str:
        return f"The program has ops that cannot be converted to {self.to}:"

    def _refuse(self, obstacles: Iterable[tuple[OpNode, str]]) -> None:
        self._refuse_types((op.type, reason) for op, reason in obstacles)

    def _refuse_types(self, obstacles: Iterable[tuple[str, str]], remedy: str = "") -> None:
        counts = collections.Counter(obstacles)
        lines = [f"  {type} ({count} in all): {why}" for (type, why), count in counts.items()]
        if lines:
            remedy += ", or use --to jax" * (self.to != "jax")
            advice = f"Stop before them with --fetch{remedy}"
            raise UnsupportedError("\n".join([self._refusal(), *lines, advice]))

    def _samples(self, source: Source) -> list[Sample]:
        try:
            # Without their counts, a converted model gives the detections of one image only.
            batch_size = 1 if source.box_counters and self.to == "jax" else None
            return [run_sample(source, self.inputs, self.shapes, batch_size)]
        except FeedError:
            if self.check or self.inputs or self.shapes:
                raise
            return []

    def _compare_fetches(self, source: Source, samples: Sequence[Sample]) -> None:
        if not self.check:
            return
        if self.to == "fluid":
            written = Source(*read_source(self.draft))
            answers = [written.run(feed) for feed, _ in samples]
        else:
            feeds = [plain(feed) for feed, _ in samples]
            answers = in_fresh_process(self.to, self.draft, feeds=feeds, steps=CHECKED_STEPS)
        got = [value for answer in answers for value in answer]
        expected = [value for _, results in samples for value in results]
        for index, name in enumerate(source.fetch_names):
            every = slice(index, None, len(source.fetch_names))
            pairs = list(zip(got[every], expected[every], strict=True))
            each = [compare(name, *pair, self.tolerance) for pair in pairs]
            self.differences.append(worst([*each, *_narrower(name, *pairs[0])]))

    def _compare_weights(self, got: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
        def arrays(value: Any) -> Value:
            return [(np.asarray(leaf), []) for leaf in jax.tree.leaves(value)]

        each = [compare(name, arrays(got.get(name)), arrays(x), 0) for name, x in expected.items()]
        failed = [difference for difference in each if not difference.passed]
        self.differences += failed or [Difference(f"all {len(each)} weights", 0.0, True)]


def _onnx_exporter() -> Any:
    if missing := [name for name in ("onnx", "onnxruntime") if not importlib.util.find_spec(name)]:
        raise FluidError(f"--to onnx needs {' and '.join(missing)}: pip install 'fluidjax[onnx]'")
    return importlib.import_module("fluidjax_converters.onnx_model")


def _narrower(name: str, got: Value, expected: Value) -> list[Difference]:
    """Small integers agree in any width, and the user's need not be small."""
    return [
        Difference(name, np.inf, False, f"the type is {ours.dtype}, not {theirs.dtype}")
        for (ours, _), (theirs, _) in zip(got, expected, strict=False)
        if theirs.dtype.kind in "iu" and ours.dtype.itemsize < theirs.dtype.itemsize
    ]
