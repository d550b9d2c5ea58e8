"""Totals that a program keeps in its own variables, and DetectionMAP, which is made of them."""

from typing import Any

from fluidjax.fluid import layers, unique_name
from fluidjax.fluid.framework import Program, Variable, program_guard
from fluidjax.fluid.initializer import Constant
from fluidjax.fluid.layer_helper import LayerHelper
from fluidjax.fluid.layers.detection.suppression import detection_map


def state_variable(helper: LayerHelper, suffix: str, dtype: str, shape: Any = (1,)) -> Variable:
    name = f"{unique_name.generate(helper.name)}_{suffix}"
    return helper.create_variable(name=name, persistable=True, dtype=dtype, shape=shape)


def zero(variables: list[Variable], executor: Any, program: Program | None) -> None:
    program = program or Program()
    with program_guard(program):
        for variable in map(program.current_block()._clone_variable, variables):
            layers.fill_constant(variable.shape, variable.dtype, 0, out=variable)
    executor.run(program)


class DetectionMAP:
    """Appends the ops for mean average precision: of each batch, and of all since `reset`."""

    def __init__(
        self,
        input: Variable,
        gt_label: Variable,
        gt_box: Variable,
        gt_difficult: Variable | None = None,
        class_num: int | None = None,
        background_label: int = 0,
        overlap_threshold: float = 0.5,
        evaluate_difficult: bool = True,
        ap_version: str = "integral",
    ) -> None:
        if class_num is None:
            raise ValueError("DetectionMAP needs class_num")
        self.helper = helper = LayerHelper("map_eval")
        marks = [layers.cast(x, gt_box.dtype) for x in (gt_label, gt_difficult) if x is not None]
        truth = layers.concat([*marks, gt_box], axis=1)
        arguments = input, truth, class_num, background_label, overlap_threshold, evaluate_difficult
        self.cur_map = detection_map(*arguments, ap_version=ap_version)
        tallies = {"pos_count": "int32", "true_pos": "float32", "false_pos": "float32"}
        states = [state_variable(helper, f"accum_{n}", dtype, None) for n, dtype in tallies.items()]
        self.has_state = state_variable(helper, "has_state", "int32")
        helper.set_variable_initializer(self.has_state, Constant(0))
        self.accum_map = detection_map(*arguments, self.has_state, states, states, ap_version)
        layers.fill_constant([1], "int32", 1, out=self.has_state)

    def get_map_var(self) -> tuple[Variable, Variable]:
        return self.cur_map, self.accum_map

    def reset(self, executor: Any, reset_program: Program | None = None) -> None:
        zero([self.has_state], executor, reset_program)
