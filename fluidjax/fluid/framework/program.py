"""Program, as Fluid's users know it, and the two that layers write to by default."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, ClassVar, Self

from fluidjax import ir
from fluidjax.fluid.framework.block import Block
from fluidjax.fluid.framework.descs import ProgramDesc
from fluidjax.fluid.framework.errors import BuildTypeError
from fluidjax.fluid.framework.operator import Operator, listed
from fluidjax.fluid.framework.pruning import prune_block
from fluidjax.fluid.framework.text import to_text
from fluidjax.fluid.framework.variable import Parameter, Variable
from fluidjax.formats import framework_pb2 as pb
from fluidjax.ir.passes import modes
from fluidjax.ir.roles import OpRole, seeds_loss


class Program(ir.Program):
    """Blocks of ops, which layers add to and an executor runs."""

    block_class = Block
    blocks: list[Block]  # type: ignore[assignment]
    _global_seed: ClassVar[int] = 0
    _is_distributed = False  # No parameter lies on a server.

    def __init__(self, proto: pb.ProgramDesc | None = None) -> None:
        super().__init__(proto)
        self.random_seed = Program._global_seed
        self.current_block_idx = 0
        self._op_role = OpRole.Forward
        self._op_role_var: list[str] = []
        self._appending_grad_times = 0
        # For a variable that holds a learning rate, the function that gives it before each run.
        self._schedulers: dict[str, Any] = {}
        # What a transpiler has an executor call, with itself and the scope, in place of the ops.
        self._instead: Callable[[Any, Any], None] | None = None

    def global_seed(self, seed: int = 0) -> None:
        """Seed this program, and all that are made from now on."""
        Program._global_seed = self.random_seed = seed

    @property
    def desc(self) -> ProgramDesc:
        return ProgramDesc(self)

    @staticmethod
    def _construct_from_desc(desc: ProgramDesc) -> Any:
        return desc._program

    def _copy_param_info_from(self, other: Program) -> None:
        """Make parameters of the variables that are parameters in `other`."""
        self._take_variables(other.all_parameters())

    def _copy_data_info_from(self, other: Program) -> None:
        self._take_variables([variable for variable in other.list_vars() if variable.is_data])

    def _take_variables(self, variables: Sequence[Variable]) -> None:
        block = self.global_block()
        block.vars |= {v.name: v._copy_to(block) for v in variables if v.name in block.vars}

    def _copy_dist_param_info_from(self, other: Program) -> None:
        """Nothing to do: no parameter lies on a server."""

    @property
    def lr_scheduler(self) -> Any:
        if not self._schedulers:
            raise AttributeError("no optimizer of this program has a scheduler")
        return next(reversed(self._schedulers.values()))

    lr_sheduler = lr_scheduler  # Paddle's spelling up to 2.4.

    @property
    def num_blocks(self) -> int:
        return len(self.blocks)

    def global_block(self) -> Block:
        return self.blocks[0]

    def block(self, index: int) -> Block:
        return self.blocks[index]

    def current_block(self) -> Block:
        return self.blocks[self.current_block_idx]

    def _create_block(self, parent_idx: int | None = None) -> Block:
        """Add a block, and make it the current one until `_rollback`."""
        parent_idx = self.current_block_idx if parent_idx is None else parent_idx
        self.current_block_idx = self.add_block(parent_idx).idx
        return self.current_block()

    def _rollback(self) -> None:
        self.current_block_idx = self.current_block().parent_idx

    def _backward_block(self) -> Block:
        """Where gradient ops go: the first block, or the gradient block of the current branch."""
        current = self.current_block()
        if current.idx and current.backward_block_idx < 0:
            self.add_block(current.parent_idx).forward_block_idx = current.idx
        return self._update_block()

    def _update_block(self) -> Block:
        """Where an optimizer's ops go: after the current block's gradients, if it has any."""
        current = self.current_block()
        return current if current.backward_block_idx < 0 else self.block(current.backward_block_idx)

    def list_vars(self) -> Iterator[Variable]:
        return iter([variable for block in self.blocks for variable in block.vars.values()])

    def all_parameters(self) -> list[Parameter]:
        return [parameter for block in self.blocks for parameter in block.iter_parameters()]

    @property
    def _current_role(self) -> OpRole:
        """The role that new ops get. Scripts set it as they append casts of gradients."""
        return self._op_role

    @_current_role.setter
    def _current_role(self, role: OpRole) -> None:
        self._op_role = role

    @contextlib.contextmanager
    def _role_guard(self, role: OpRole, names: list[str]) -> Iterator[None]:
        previous = self._op_role, self._op_role_var
        self._op_role, self._op_role_var = role, names
        try:
            yield
        finally:
            self._op_role, self._op_role_var = previous

    def _backward_role_guard(self) -> contextlib.AbstractContextManager[None]:
        return self._role_guard(OpRole.Backward, self._op_role_var)

    def _optimized_guard(
        self, param_and_grads: Sequence[Any]
    ) -> contextlib.AbstractContextManager[None]:
        names = [getattr(x, "name", x) for x in param_and_grads if x is not None]
        return self._role_guard(OpRole.Optimize, names)

    def _lr_schedule_guard(
        self, is_with_opt: bool = False
    ) -> contextlib.AbstractContextManager[None]:
        role = OpRole.LRSched | OpRole.Optimize if is_with_opt else OpRole.LRSched
        return self._role_guard(role, [])

    def copy(self) -> Self:
        program = super().copy()
        for block, new in zip(self.blocks, program.blocks, strict=True):
            new.vars = {name: variable._copy_to(new) for name, variable in block.vars.items()}
        program.current_block_idx = self.current_block_idx
        program._appending_grad_times = self._appending_grad_times
        program._schedulers = dict(self._schedulers)
        return program

    def __deepcopy__(self, memo: Any) -> Self:
        return self.copy()

    def clone(self, for_test: bool = False) -> Self:
        """A copy. One `for_test` has no backward pass or optimizer, and sets each `is_test`."""
        if not for_test:
            return self.copy()
        if not any(seeds_loss(op) for block in self.blocks for op in block.ops):
            return modes.for_test(self)
        program = modes.for_inference(self)
        program._drop_unused()
        return program

    def _inference_optimize(self, prune_read_op: bool = True) -> Self:
        return modes.for_test(modes.without_readers(self) if prune_read_op else self)

    def _prune(self, targets: Any) -> Self:
        """A copy with only the ops that `targets` need: variables, their names, or ops."""
        return self._prune_with_input([], targets)

    def _prune_with_input(self, feeded_var_names: Any, targets: Any) -> Self:
        feeds, targets = listed(feeded_var_names), listed(targets)
        names = [getattr(x, "name", x) for x in targets if not isinstance(x, Operator)]
        asked = {target for target in targets if isinstance(target, Operator)}
        program = self.copy()
        main = program.global_block()
        pairs = zip(self.global_block().ops, main.ops, strict=True)
        prune_block(main, feeds, names, {copied for op, copied in pairs if op in asked})
        program._drop_unused(keep=names)
        return program

    def _drop_unused(self, keep: Collection[str] = ()) -> None:
        """Remove the blocks that no op runs, and the variables that no op mentions."""
        reached = {0}
        for block in self.blocks:
            if block.idx in reached:
                reached.update(op.attrs["sub_block"] for op in block.ops if "sub_block" in op.attrs)
        self.blocks = [block for block in self.blocks if block.idx in reached]
        position = {block.idx: index for index, block in enumerate(self.blocks)}
        ops = [op for block in self.blocks for op in block.ops]
        used = {*keep, *(name for op in ops for name in _mentioned(op))}
        for block in self.blocks:
            block.idx, block.parent_idx = position[block.idx], position.get(block.parent_idx, -1)
            block.forward_block_idx = position.get(block.forward_block_idx, -1)
            block.vars = {name: variable for name, variable in block.vars.items() if name in used}
        for op in (op for op in ops if "sub_block" in op.attrs):
            op.set_attr("sub_block", position[op.attrs["sub_block"]])
        self.current_block_idx = 0
        self.touch()

    def _sync_with_cpp(self) -> None:
        """Nothing to do: there is one copy of the program."""

    def _version(self) -> int:
        return self.saved_version

    def to_string(self, throw_on_error: bool, with_details: bool = False) -> str:
        return to_text(self.to_proto())

    def __str__(self) -> str:
        return self.to_string(True)


def _mentioned(op: Operator) -> list[str]:
    """The variables in an op's slots, and those that `recurrent` names in attributes."""
    listings = (op.attrs.get(name, ()) for name in ("states", "ex_states"))
    return [*op.input_arg_names, *op.output_arg_names, *(n for names in listings for n in names)]


ProgramDesc.program_class = Program
_main, _startup = Program(), Program()


def default_main_program() -> Program:
    """The program that layers add their ops to."""
    return _main


def default_startup_program() -> Program:
    """The program that initialises the parameters of those layers."""
    return _startup


def _checked(program: Any) -> Program:
    if not isinstance(program, Program):
        raise BuildTypeError(f"expected a Program, not a {type(program).__name__}")
    return program


def switch_main_program(program: Program) -> Program:
    """Make `program` the default, and return the one that was."""
    global _main
    previous, _main = _main, _checked(program)
    return previous


def switch_startup_program(program: Program) -> Program:
    """Make `program` the default startup program, and return the one that was."""
    global _startup
    previous, _startup = _startup, _checked(program)
    return previous


@contextlib.contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Make these the default programs for a while."""
    with contextlib.ExitStack() as stack:
        stack.callback(switch_main_program, switch_main_program(main_program))
        if startup_program is not None:
            stack.callback(switch_startup_program, switch_startup_program(startup_program))
        yield


def _get_var(name: str, program: Program | None = None) -> Variable:
    return (program or _main).global_block().var(name)
