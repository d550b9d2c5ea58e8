"""Rules about the source itself."""

import ast
import graphlib
import pathlib
import re

import grimp

from fluidjax.ops.registry import definitions, traits_of


def test_no_modules_import_each_other():
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    graph = grimp.build_graph("fluidjax", "fluidjax_converters", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules


ROOT = pathlib.Path(__file__).parents[1]
MAKES_OP = re.compile(r"OpNode$|_op$")
MAY_NAME_OPS = (
    # Where ops are defined, and where layers write them.
    "fluidjax/ops/",
    "fluidjax/bridge/effects.py",
    "fluidjax/fluid/",
    "fluidjax/demo/",
    # These name JAX's primitives and functions, and the kernels' activations.
    "fluidjax/numpy_tier/",
    "fluidjax/native/",
    "converters/fluidjax_converters/jax_source/partial/",
    "converters/fluidjax_converters/onnx_model/rules/",
    # The backward builder, and what recognises its work.
    "fluidjax/ir/backward/",
    "fluidjax/ir/training.py",
    "fluidjax/ir/passes/gradients.py",
    "fluidjax/ir/passes/branches.py",
    "fluidjax/runtime/eager/backward.py",
    # Pattern rewrites.
    "fluidjax/formats/early.py",
    "fluidjax/formats/optimized/",
    "fluidjax/formats/pir/",
    "fluidjax/ir/releases.py",
    "fluidjax/ir/passes/layout.py",
    "fluidjax/ir/passes/precision.py",
    "fluidjax/ir/passes/frozen_norms.py",
    "fluidjax/ir/passes/fusion.py",
    "fluidjax/ir/passes/shuffles.py",
    "fluidjax/parallel/splitting.py",
    "fluidjax/workflows/comparing/replay.py",
    "converters/fluidjax_converters/jax_source/idioms.py",
    "converters/fluidjax_converters/jax_source/naming.py",
    "converters/fluidjax_converters/jax_source/parameters.py",
    "converters/fluidjax_converters/paddle_recorder.py",
    "fluidjax/workflows/training/objective.py",
    "fluidjax/workflows/training/outputs.py",
    "converters/fluidjax_converters/onnx_model/ops/",
    "converters/fluidjax_converters/onnx_model/tracing.py",
    "converters/fluidjax_converters/verification.py",
)
# Names of ops that the source also uses as words, optimizers' names or JAX's primitives.
WORDS = set(
    """accuracy adagrad adam clip complex dot fill fold load log momentum pad read reduce_max
    reduce_sum rmsprop seed sgd shape size trace while""".split()
)


def named_ops(source):
    """The ops in a module's strings. A word counts only where it meets an op's type."""
    tree, typed = ast.parse(source), set()
    for node in ast.walk(tree):
        compares = isinstance(node, ast.Compare) and ast.unparse(node.left).endswith(".type")
        if compares or (isinstance(node, ast.Call) and MAKES_OP.search(ast.unparse(node.func))):
            typed.update(ast.walk(node))
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            words = set(node.value.split())
            if words <= definitions().keys():
                yield from words if node in typed else words - WORDS


def test_the_scan_finds_ops_in_tables_and_comparisons():
    source = 'A = {"relu": 1, "size": 2}; B = "tanh exp".split(); op.type in ("read", "no such")'
    assert set(named_ops(source)) == {"relu", "tanh", "exp", "read"}


def test_only_rewrites_and_the_backward_builder_name_ops():
    """Any pass may name the internal ops, which exist only for it to insert."""
    found = {
        (name, type)
        for package in ("fluidjax", "converters")
        for path in (ROOT / package).rglob("*.py")
        if not (name := path.relative_to(ROOT).as_posix()).startswith(MAY_NAME_OPS)
        for type in named_ops(path.read_text())
        if not traits_of(type).internal
    }
    assert sorted(found) == []
