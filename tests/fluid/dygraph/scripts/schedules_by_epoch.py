"""Schedulers that the script advances, and their state across a resume."""

import numpy as np

from tests.fluid.dygraph.helpers import (
    dygraph,
    fluid,
    layers,
    report,
    to_variable,
    update,
)

out = {}
LOSSES = [5, 4, 4, 4.5, 4, 3, 3, 3, 3, 3, 3, 3]
SCHEDULES = {
    "step": lambda: dygraph.StepDecay(0.5, 3),
    "milestones": lambda: dygraph.MultiStepDecay(0.5, [2, 5], 0.5),
    "function": lambda: dygraph.LambdaDecay(0.5, lambda epoch: 0.9**epoch),
    "plateau": lambda: dygraph.ReduceLROnPlateau(1.0, "min", 0.5, 1, cooldown=1, min_lr=0.2),
    "plateau_max": lambda: dygraph.ReduceLROnPlateau(1.0, "max", 0.5, 2, False, 0.1, "abs"),
    "noam": lambda: dygraph.NoamDecay(16, 3),
}

for name, make in SCHEDULES.items():
    out[name], state = [], None
    for losses in LOSSES[:5], LOSSES[5:]:
        with dygraph.guard():
            net, schedule = dygraph.Linear(1, 1), make()
            adam = fluid.optimizer.Adam(schedule, parameter_list=net.parameters())
            if state:
                adam.set_dict(state)
            for loss in losses:
                update(layers.reduce_sum(net.weight), adam, net)
                out[name].append(adam.current_step_lr())
                if name.startswith("plateau"):
                    schedule.step(to_variable(np.float32([loss])))
                elif name != "noam":
                    schedule.epoch()
            state = adam.state_dict()
    out[name + "_keys"] = [sorted(state), sorted(state["LR_Scheduler"])]

report(out)
