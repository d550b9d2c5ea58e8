"""Exporting a network, and running the files."""

import collections
import pathlib

from tests.recorder.deployed.networks import randomize
from tests.recorder.record import PLACE, VERSION, as_value, fluid, paddle

Built = collections.namedtuple("Built", "program feed outputs")
IS_PIR = VERSION > "3"
FILES = "m.json" if IS_PIR else "m.pdmodel", "m.pdiparams"


def build(network, draw):
    """The network in test mode, with its parameters in the global scope."""
    static = paddle.static if IS_PIR else fluid
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup), fluid.unique_name.guard():
        feed, outputs = network(draw)
    fluid.Executor(PLACE).run(startup)
    randomize(main, fluid.global_scope(), draw)
    feed = {name: as_value(value) for name, value in feed.items()}
    if IS_PIR:  # its values have no names, and a clone has others
        return Built(main, feed, outputs)
    return Built(main.clone(for_test=True), feed, [output.name for output in outputs])


def _data(block):
    return [op for op in block.ops if op.name() == "pd_op.data"]


def export(built, folder):
    folder.mkdir(exist_ok=True)
    executor, block = fluid.Executor(PLACE), built.program.global_block()
    variables = {op.attrs()["name"]: op.result(0) for op in _data(block)} if IS_PIR else block.vars
    outputs = built.outputs if IS_PIR else [variables[name] for name in built.outputs]
    if VERSION < "2.5":
        names = list(built.feed)
        whole = {"clip_extra": False} if VERSION > "2.4" else {}  # oneDNN's attributes are extra
        arguments = (str(folder), names, outputs, executor, built.program, *FILES)
        fluid.io.save_inference_model(*arguments, **whole)
    else:
        inputs = [variables[name] for name in built.feed]
        prefix = str(folder / "m")
        paddle.static.save_inference_model(prefix, inputs, outputs, executor, program=built.program)
    return [folder / name for name in FILES]


def predictor_of(files, configure):
    config = fluid.core.AnalysisConfig(*map(str, files))
    config.switch_use_feed_fetch_ops(False)
    config.disable_glog_info()
    configure(config)
    return fluid.core.create_paddle_predictor(config)


def predict(predictor, feed):
    for name, value in feed.items():
        tensor = predictor.get_input_tensor(name)
        tensor.reshape(value.array.shape)
        tensor.copy_from_cpu(value.array)
        tensor.set_lod(value.lod)
    predictor.zero_copy_run()
    return [predictor.get_output_tensor(n).copy_to_cpu() for n in predictor.get_output_names()]


def run(files, feed, onednn=False):
    """The outputs of the program as it stands, without any pass."""
    if IS_PIR:  # the predictor would use oneDNN all the same
        executor = fluid.Executor(PLACE)
        prefix = str(files[0].with_suffix(""))
        program, _, outputs = paddle.static.load_inference_model(prefix, executor)
        return executor.run(program, {name: x.array for name, x in feed.items()}, outputs)

    def configure(config):
        config.switch_ir_optim(False)
        if onednn:
            config.enable_mkldnn()

    return predict(predictor_of(files, configure), feed)


def contents(files):
    """The bytes of the two files, less the paths of the machine that records."""
    if IS_PIR:
        return tuple(pathlib.Path(file).read_bytes() for file in files)
    program = fluid.Program.parse_from_string(pathlib.Path(files[0]).read_bytes()).desc
    for block in map(program.block, range(program.num_blocks())):
        for op in map(block.op, range(block.op_size())):
            op.remove_attr("op_callstack")
    return program.serialize_to_string(), pathlib.Path(files[1]).read_bytes()
