"""A picture of a program's ops."""

import shutil
import subprocess
from pathlib import Path

from fluidjax.errors import FluidError
from fluidjax.formats.atomic import atomic_file, require_free
from fluidjax.ir import Graph
from fluidjax.ir.graphviz import to_graphviz
from fluidjax.spelling import option

_SOURCES, _PICTURES = (".dot", ".gv"), (".svg", ".png", ".pdf")


def draw(graph: Graph, path: Path, *, force: bool) -> None:
    if path.suffix not in _SOURCES + _PICTURES:
        raise FluidError(f"{option('graph')} writes {', '.join(_SOURCES + _PICTURES)}, not {path}")
    require_free(path, force=force)
    drawing = to_graphviz(graph, label=lambda node: node.name).encode()
    if path.suffix in _PICTURES:
        if not (dot := shutil.which("dot")):
            raise FluidError(f"{path} needs Graphviz's `dot`. Install it, or ask for a .dot file")
        done = subprocess.run([dot, f"-T{path.suffix[1:]}"], input=drawing, capture_output=True)
        if done.returncode:
            raise FluidError(f"dot could not draw {path}: {done.stderr.decode(errors='replace')}")
        drawing = done.stdout
    with atomic_file(path) as file:
        file.write(drawing)
