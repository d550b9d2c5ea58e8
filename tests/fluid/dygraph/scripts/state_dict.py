"""set_dict and load_dict copy variables or arrays by key or by name, and refuse a missing key
or a wrong shape.
"""

from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    outcome,
    randn,
    report,
    rng,
    to_variable,
    weight_sizes,
)

rng.seed(64)
out = {}


def make():
    return fill(dygraph.Sequential(("dense", dygraph.Linear(3, 2)), ("norm", dygraph.BatchNorm(2))))


with dygraph.guard():
    source = make()
    source(to_variable(randn(5, 3)))
    state = source.state_dict()
    assert state["dense.weight"] is source["dense"].weight
    out["type"], out["keys"], out["source"] = (
        type(state).__name__,
        list(state),
        weight_sizes(source),
    )
    arrays = {key: value.numpy() for key, value in state.items()}

    from_variables, from_arrays, by_name = make(), make(), make()
    from_variables.set_dict(state)
    from_arrays.load_dict(dict(arrays, extra=randn(1)))
    by_name.set_dict(
        {p.name: arrays[key] for key, p in by_name.state_dict().items()}, use_structured_name=False
    )
    source["dense"].weight.set_value(randn(3, 2))
    for copy in (from_variables, from_arrays, by_name):
        assert weight_sizes(copy) == out["source"]
    out["names"] = [parameter.name for parameter in by_name.parameters()]

    out["missing_key"] = outcome(lambda: make().set_dict({"dense.weight": arrays["dense.weight"]}))
    out["wrong_shape"] = outcome(lambda: make().set_dict(dict(arrays, **{"dense.bias": randn(3)})))

    # The usual way to load part of a model.
    partial = make()
    merged = partial.state_dict()
    merged.update({key: value for key, value in arrays.items() if key.startswith("dense.")})
    partial.set_dict(merged)
    out["partial"] = weight_sizes(partial)

report(out)
