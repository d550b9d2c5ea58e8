from pathlib import Path

from fluidjax.ops import registry

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"


def test_the_page_of_operators_is_current(fluidjax, monkeypatch):
    # Other tests register ops of their own.
    known = registry.definitions().items()
    ours = {type: op for type, op in known if op.function.__module__.startswith("fluidjax.")}
    monkeypatch.setattr(registry, "_definitions", ours)
    is_current = fluidjax("ops", "--markdown").out == PAGE.read_text()
    assert is_current, "run: fluidjax ops --markdown > docs/operators.md"


def test_what_is_said_of_each_op(fluidjax):
    listed = fluidjax("ops", "--json").json()
    ops = {op["type"]: (op["gradient"], bool(op["host_reason"])) for op in listed["supported"]}
    assert ops["conv2d"] == ops["sum"] == ops["while"] == (True, False)
    assert ops["accuracy"] == ops["adam"] == (False, False)
    assert ops["multiclass_nms"] == (False, True)
    assert "parameter server" in listed["refused"]["send"]
    assert not any("fused_layer" in type or type.endswith("_grad") for type in ops)


def test_patterns_choose_ops(fluidjax):
    text = fluidjax("ops", "relu?", "send", "tanh_grad").out
    rows = [line.split()[0] for line in text.splitlines() if line.startswith(" ")]
    assert rows == ["op", "relu6", "tanh", "op", "send"]
    assert "Did you mean 'conv2d'" in fluidjax("ops", "conv2dd", status=1).err
