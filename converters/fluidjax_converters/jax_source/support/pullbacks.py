"""`jax.vjp` for one op, over whatever values it reads and writes."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fluidjax.bridge.gradients import linearize

# The position of an argument or a result; for an item of a list or dict, that and its key.
Place: TypeAlias = Any


def vjp(
    function: Callable[..., Any],
    *inputs: Any,
    wrt: Sequence[Place] = (0,),
    of: Sequence[Place] = (0,),
    **attributes: Any,
) -> tuple[Any, Callable[..., Any]]:
    """The op's result, and a map from cotangents `of` some results to gradients `wrt` inputs."""

    def run(values: dict[Any, Any]) -> dict[Any, Any]:
        arguments = [x.copy() if isinstance(x, list | dict) else x for x in inputs]
        for index, place in enumerate(wrt):
            holder, key = _locate(arguments, place)
            holder[key] = values[index]
        result = function(*arguments, **attributes)
        results = result if isinstance(result, tuple) else [result]
        return dict(enumerate([*(_pick(results, place) for place in of), result]))

    def pull_back(*cotangents: Any) -> Any:
        gradients: Any = pullback(dict[Any, Any](enumerate(cotangents)))
        return gradients[0] if len(wrt) == 1 else [gradients[index] for index in range(len(wrt))]

    primals: Any = {index: _pick(inputs, place) for index, place in enumerate(wrt)}
    chosen: Any = range(len(of))
    outputs, pullback = linearize(run, primals, chosen, list(primals))
    return list(outputs.values())[-1], pull_back


def _locate(values: Any, place: Place) -> tuple[Any, Any]:
    return (values, place) if isinstance(place, int) else (values[place[0]], place[1])


def _pick(values: Any, place: Place) -> Any:
    holder, key = _locate(values, place)
    return None if holder is None else holder[key]
