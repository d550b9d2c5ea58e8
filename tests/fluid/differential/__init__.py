"""Cases that build the same program with Fluid 1.8.5 and with fluidjax. See README.md."""

import importlib
import inspect
import pathlib

FIXTURES = pathlib.Path(__file__).parents[2] / "fixtures" / "programs"


def module_names():
    return sorted(path.stem for path in (pathlib.Path(__file__).parent / "cases").glob("[a-z]*.py"))


def load(module_name):
    return importlib.import_module(f"{__name__}.cases.{module_name}")


def cases_of(module):
    """The public functions that a module defines, by name."""
    return {
        name: value
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__ and name[0] != "_"
    }


def differs(reason, *replacements):
    """Declare where we depart from Fluid on purpose: pairs of a regex for its text, and ours."""

    def mark(case):
        case.replacements = [*getattr(case, "replacements", ()), *replacements]
        return case

    return mark


def declare(fluid, *shape, dtype="float32", lod=0):
    """A new input of the default program, which passes gradients."""
    variable = fluid.data(fluid.unique_name.generate("in"), shape, dtype, lod)
    variable.stop_gradient = False
    return variable
