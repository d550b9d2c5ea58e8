"""Record what Fluid 1.8.5 builds: `python -m tests.fluid.differential [MODULE ...]`."""

import inspect
import sys

from paddle import fluid

from tests.fluid.differential import FIXTURES, cases_of, load, module_names
from tests.fluid.differential.describe import describe_case, describe_signature, resolve


def signature_paths(module):
    for path in getattr(module, "SIGNATURES", ()):
        target = resolve(fluid, path)
        names = sorted(set(target.__all__)) if inspect.ismodule(target) else None
        yield from [path] if names is None else (f"{path}.{name}" for name in names)


for module_name in sys.argv[1:] or module_names():
    module = load(module_name)
    sections = {name: describe_case(fluid, case) for name, case in cases_of(module).items()}
    sections["SIGNATURES"] = [describe_signature(fluid, path) for path in signature_paths(module)]
    lines = [line for name, body in sections.items() if body for line in (f"== {name}", *body)]
    (FIXTURES / f"{module_name}.txt").write_text("\n".join(lines) + "\n")
