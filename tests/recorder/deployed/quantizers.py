"""Ways to quantise a network. Each returns the files and the outputs."""

import importlib

import numpy as np

from tests.recorder.deployed.optimizers import optimize
from tests.recorder.deployed.saving import FILES, IS_PIR, export, predict, run
from tests.recorder.record import PLACE, VERSION, fluid, paddle

slim = importlib.import_module(
    "paddle.fluid.contrib.slim.quantization" if VERSION < "2.5" else "paddle.static.quantization"
)


def _graph(built):
    return fluid.framework.IrGraph(fluid.core.Graph(built.program.desc), for_test=True)


def _export(graph, built, folder):
    return export(built._replace(program=graph.to_program()), folder)


def _simulated(built, weights="channel_wise_abs_max", activations="moving_average_abs_max"):
    """The graph of quantisation-aware training, with the scales that training might leave."""
    graph, scope = _graph(built), fluid.global_scope()
    kinds = {"weight_quantize_type": weights, "activation_quantize_type": activations}
    slim.QuantizationTransformPass(scope, PLACE, **kinds).apply(graph)
    for node in graph.all_op_nodes():
        if "InScale" in node.op().input_names():
            scope.find_var(node.input("InScale")[0]).get_tensor().set(np.float32([4]), PLACE)
    return graph


def _frozen(built, folder, weights="channel_wise_abs_max", activations="moving_average_abs_max"):
    graph, scope = _simulated(built, weights, activations), fluid.global_scope()
    feed = {name: value.array for name, value in built.feed.items()}
    fluid.Executor(PLACE).run(graph.to_program(), feed)  # freezing reads the weights' scales
    slim.QuantizationFreezePass(scope, PLACE, weight_quantize_type=weights).apply(graph)
    files = _export(graph, built, folder / "frozen")
    return graph, files, run(files, built.feed)


def frozen(built, folder):
    return _frozen(built, folder)[1:]


def frozen_int8(built, folder):
    """Paddle cannot run int8 weights, so the outputs are from when they were whole floats."""
    graph, _, outputs = _frozen(built, folder, "abs_max", "range_abs_max")
    slim.ConvertToInt8Pass(fluid.global_scope(), PLACE).apply(graph)
    return _export(graph, built, folder), outputs


def mobile(built, folder):
    graph, _, outputs = _frozen(built, folder)
    slim.ConvertToInt8Pass(fluid.global_scope(), PLACE).apply(graph)
    slim.TransformForMobilePass().apply(graph)
    return _export(graph, built, folder), outputs


def _calibrate(built, folder, **options):
    export(built, folder)
    ((name, (batch, _)),) = built.feed.items()
    if VERSION < "2.5":
        options["sample_generator"] = lambda: ([sample] for sample in batch)
    else:
        options["data_loader"] = paddle.io.DataLoader(
            _Samples(batch), [built.program.global_block().var(name)], PLACE, False, batch_size=4
        )
    tool = slim.PostTrainingQuantization(
        executor=fluid.Executor(PLACE),
        model_dir=str(folder),
        model_filename=FILES[0],
        params_filename=FILES[1],
        batch_size=len(batch),
        batch_nums=1,
        algo="abs_max",
        **options,
    )
    program = tool.quantize()
    outputs = [variable.name for variable in tool._fetch_list]
    return built._replace(program=program, outputs=outputs)


class _Samples(paddle.io.Dataset if VERSION > "2" else object):
    def __init__(self, batch):
        self.batch = batch

    def __len__(self):
        return len(self.batch)

    def __getitem__(self, index):
        return (self.batch[index],)


def _post_training(**options):
    def save(built, folder):
        files = export(_calibrate(built, folder, **options), folder / "quantized")
        return files, run(files, built.feed)

    return save


post_training = _post_training(is_full_quantize=True)
linear = _post_training(onnx_format=True)


def _weights_only(**options):
    def save(built, folder):
        """Paddle runs only the twin that it saves with the weights restored."""
        export(built, folder)
        tool = slim.WeightQuantization(str(folder), *FILES)
        ops = ["conv2d", "depthwise_conv2d", "mul"]
        tool.quantize_weight_to_int(str(folder), *FILES, ops, generate_test_model=True, **options)
        outputs = run([folder / "test_model" / name for name in FILES], built.feed)
        return [folder / "quantized_model" / name for name in FILES], outputs

    return save


weights_int8 = _weights_only()
weights_int16 = _weights_only(weight_bits=16, weight_quantize_type="abs_max")


def weights_float16(built, folder):
    """Paddle cannot run these either. The outputs are those of the weights cut to 10 bits."""
    export(built, folder)
    (folder / "half").mkdir()
    tool = slim.WeightQuantization(str(folder), *FILES)
    tool.convert_weight_to_fp16(str(folder / "half"))
    for variable in built.program.all_parameters():
        tensor = fluid.global_scope().find_var(variable.name).get_tensor()
        tensor.set((np.array(tensor).view("uint32") >> 13 << 13).view("float32"), PLACE)
    return [folder / "half" / name for name in FILES], run(export(built, folder), built.feed)


def _for_onednn(graph, built, folder):
    files = _export(graph, built, folder / "int8")
    return files, run(files, built.feed, onednn=True)


def onednn_int8(built, folder):
    """A calibrated model, converted for oneDNN's int8 kernels."""
    if VERSION > "2.5":
        files = export(_calibrate(built, folder, onnx_format=True), folder / "quantized")

        def configure(config):
            config.enable_mkldnn()
            config.enable_mkldnn_int8()

        predictor, files = optimize(files, folder / "optimized", configure)
        return files, predict(predictor, built.feed)
    built = _calibrate(built, folder, quantizable_op_type=["conv2d", "mul", "matmul_v2"])
    convert = slim.Qat2Int8MkldnnPass if VERSION < "2" else slim.Quant2Int8MkldnnPass
    ops = {
        "conv2d",
        "pool2d",
        "fc",
        "elementwise_add",
        "reshape2",
        "concat",
        "transpose2",
        "matmul",
    }
    graph = convert(ops, _scope=fluid.global_scope(), _place=PLACE, _core=fluid.core).apply(
        _graph(built)
    )
    return _for_onednn(graph, built, folder)


def onednn_int8_products(built, folder):
    """The older conversion, which leaves every result in floating point."""
    graph = _frozen(built, folder, "abs_max")[0]
    convert = slim.QatInt8MkldnnPass if VERSION < "2" else slim.QuantInt8MkldnnPass
    convert(fluid.global_scope(), PLACE).apply(graph)
    return _for_onednn(graph, built, folder)


def embedding(built, folder):
    """PaddleSlim's quantised tables, which are int8 until their rows have been looked up."""
    config = {"quantize_op_types": ["lookup_table"], "lookup_table": {"quantize_type": "abs_max"}}
    tool = importlib.import_module("paddleslim.quant.quant_embedding")
    program = tool.quant_embedding(built.program, PLACE, config)
    files = export(built._replace(program=program), folder)
    return files, run(files, built.feed)


def _eager(save):
    """Quantise a layer of dygraph, which takes the feed of the network that is given."""

    def way(built, folder):
        paddle.disable_static(PLACE)
        paddle.seed(0)
        nn, x = paddle.nn, paddle.to_tensor(built.feed["x"].array)
        layers = nn.Conv2D(3, 4, 3), nn.BatchNorm2D(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3)
        spec = paddle.static.InputSpec([None, *x.shape[1:]], name="x")
        quantized = save(nn.Sequential(*layers), x, str(folder / "m"), [spec])
        files = [folder / name for name in FILES]
        if IS_PIR:  # its predictor cannot run these
            return files, [quantized(x).numpy()]
        paddle.enable_static()
        return files, run(files, built.feed)

    return way


def _imperative():
    return slim if VERSION < "2.5" else paddle.quantization


@_eager
def eager_training(layer, x, path, specs):
    tool = _imperative().ImperativeQuantAware(
        weight_quantize_type="channel_wise_abs_max" if VERSION > "2.1" else "abs_max"
    )
    tool.quantize(layer)
    layer(x)
    tool.save_quantized_model(layer, path, specs)


@_eager
def eager_post_training(layer, x, path, specs):
    tools = _imperative()
    tool = tools.ImperativePTQ(
        tools.PTQConfig(tools.AbsmaxQuantizer(), tools.PerChannelAbsmaxQuantizer())
    )
    layer = tool.quantize(layer)
    layer.eval()
    layer(x)
    tool.save_quantized_model(layer, path, specs)


@_eager
def eager_converted(layer, x, path, specs):
    quanter = importlib.import_module(
        "paddle.quantization.quanters"
    ).FakeQuanterWithAbsMaxObserver()
    tool = paddle.quantization.QAT(paddle.quantization.QuantConfig(quanter, quanter))
    layer = tool.quantize(layer)
    layer(x)
    paddle.jit.save(tool.convert(layer), path, specs)


@_eager
def eager_unconverted(layer, x, path, specs):
    quanter = importlib.import_module("paddle.quantization.quanters").FakeQuanterWithAbsMaxObserver
    config = paddle.quantization.QuantConfig(quanter(), quanter())
    layer = paddle.quantization.QAT(config).quantize(layer)
    layer(x)
    layer.eval()
    paddle.jit.save(layer, path, specs)
    return layer


@_eager
def eager_observed(layer, x, path, specs):
    observer = importlib.import_module("paddle.quantization.observers").AbsmaxObserver
    tool = paddle.quantization.PTQ(paddle.quantization.QuantConfig(observer(), observer()))
    layer.eval()
    layer = tool.quantize(layer)
    layer(x)
    layer = tool.convert(layer)
    paddle.jit.save(layer, path, [paddle.static.InputSpec(x.shape, name="x")])
    return layer
