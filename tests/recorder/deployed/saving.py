"""Exporting a network, and running the files."""

import collections
import pathlib

from tests.recorder.deployed.networks import randomize
from tests.recorder.record import PLACE, VERSION, as_value, fluid, paddle

Built = collections.namedtuple("Built", "program feed outputs")
FILES = "m.pdmodel", "m.pdiparams"


def build(network, draw):
    """The network in test mode, with its parameters in the global scope."""
    main, startup = fluid.Program(), fluid.Program()
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        feed, outputs = network(draw)
    fluid.Executor(PLACE).run(startup)
    randomize(main, fluid.global_scope(), draw)
    feed = {name: as_value(value) for name, value in feed.items()}
    return Built(main.clone(for_test=True), feed, [output.name for output in outputs])


def export(built, folder):
    folder.mkdir(exist_ok=True)
    executor, block = fluid.Executor(PLACE), built.program.global_block()
    outputs = [block.var(name) for name in built.outputs]
    if VERSION < "2.5":
        names = list(built.feed)
        whole = {"clip_extra": False} if VERSION > "2.4" else {}  # oneDNN's attributes are extra
        arguments = (str(folder), names, outputs, executor, built.program, *FILES)
        fluid.io.save_inference_model(*arguments, **whole)
    else:
        inputs = [block.var(name) for name in built.feed]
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

    def configure(config):
        config.switch_ir_optim(False)
        if onednn:
            config.enable_mkldnn()

    return predict(predictor_of(files, configure), feed)


def contents(files):
    """The bytes of the two files, less the paths of the machine that records."""
    program = fluid.Program.parse_from_string(pathlib.Path(files[0]).read_bytes()).desc
    for block in map(program.block, range(program.num_blocks())):
        for op in map(block.op, range(block.op_size())):
            op.remove_attr("op_callstack")
    return program.serialize_to_string(), pathlib.Path(files[1]).read_bytes()
