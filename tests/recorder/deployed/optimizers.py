"""Ways to save a network after the predictor's passes. Each returns the files and the outputs."""

from tests.recorder.deployed.saving import IS_PIR, export, predict, predictor_of, run
from tests.recorder.record import PLACE, VERSION, paddle

GPU_PASSES = """is_test_pass simplify_with_basic_ops_pass conv_bn_fuse_pass
    conv_eltwiseadd_bn_fuse_pass embedding_eltwise_layernorm_fuse_pass multihead_matmul_fuse_pass_v2
    gpu_cpu_map_matmul_v2_to_mul_pass gpu_cpu_map_matmul_v2_to_matmul_pass
    multihead_matmul_fuse_pass_v3 gpu_cpu_map_matmul_to_mul_pass fc_fuse_pass
    fc_elementwise_layernorm_fuse_pass conv_elementwise_add_act_fuse_pass
    conv_elementwise_add2_act_fuse_pass conv_elementwise_add_fuse_pass
    transpose_flatten_concat_fuse_pass skip_layernorm_fuse_pass"""

PIR_GPU_PASSES = """map_op_to_another_pass identity_op_clean_pass conv2d_bn_fuse_pass
    conv2d_add_act_fuse_pass conv2d_add_fuse_pass embedding_eltwise_layernorm_fuse_pass
    multihead_matmul_fuse_pass matmul_add_act_fuse_pass fc_elementwise_layernorm_fuse_pass
    add_norm_fuse_pass group_norm_silu_fuse_pass matmul_scale_fuse_pass matmul_transpose_fuse_pass
    transpose_flatten_concat_fuse_pass remove_redundant_transpose_pass horizontal_fuse_pass"""
PIR_BFLOAT16_PASSES = """matmul_add_act_fuse_pass fc_onednn_enable_pass onednn_placement_pass
    cpu_bfloat16_placement_pass cpu_bfloat16_pass cpu_bfloat16_type_placement_pass
    cpu_special_ops_bf16_pass cpu_bf16_quantize_squash_pass"""


def optimize(files, folder, configure):
    """The predictor, and the files that it saves."""
    folder.mkdir()
    if VERSION < "2.6":
        predictor = predictor_of(files, configure)
        predictor.SaveOptimModel(str(folder))
        return predictor, [folder / "model", folder / "params"]

    def configure_saving(config):
        configure(config)
        config.enable_save_optim_model(True)
        config.set_optim_cache_dir(str(folder))

    predictor = predictor_of(files, configure_saving)
    return predictor, [folder / f"_optimized{file.suffix}" for file in files]


def with_passes(configure):
    def save(built, folder):
        plain = export(built, folder)
        predictor, files = optimize(plain, folder / "optimized", configure)
        # Before 2.4 and in 3.3, oneDNN's kernels fail on some layouts, so the plain ones answer.
        is_sound = "2.4" < VERSION < "3"
        return files, predict(predictor, built.feed) if is_sound else run(plain, built.feed)

    return save


def _all_of_onednn(config):
    config.enable_mkldnn()
    if "2" < VERSION < "2.4":  # these were for the user to add
        config.pass_builder().append_pass("fc_mkldnn_pass")
    if "2.1" < VERSION < "2.4":
        config.pass_builder().append_pass("fc_act_mkldnn_fuse_pass")


def _bidirectional(config):
    config.enable_mkldnn()
    config.pass_builder().append_pass("multi_gru_fuse_pass")


cpu = with_passes(lambda config: config.disable_mkldnn() if VERSION > "2.6" else None)
onednn = with_passes(_all_of_onednn)
multi_gru = with_passes(_bidirectional)


def bfloat16(built, folder):
    """fluidjax computes in float32, so the outputs are from before the passes."""

    def configure(config):
        config.enable_mkldnn()
        config.enable_mkldnn_bfloat16()

    files = export(built, folder)
    if IS_PIR:
        return _by_hand(files, PIR_BFLOAT16_PASSES, built.feed)
    return optimize(files, folder / "optimized", configure)[1], run(files, built.feed)


def gpu(built, folder):
    """The GPU's passes run anywhere. Their ops do not, so the outputs are from before them."""

    def configure(config):
        passes = [p for p in GPU_PASSES.split() if VERSION > "2.3" or p[:3] != "gpu"]
        passes = [p for p in passes if VERSION > "2.2" or p[-2:] != "v3"]
        config.pass_builder().set_passes(passes)

    files = export(built, folder)
    if IS_PIR:
        return _by_hand(files, PIR_GPU_PASSES, built.feed)
    return optimize(files, folder / "optimized", configure)[1], run(files, built.feed)


def _by_hand(files, names, feed):
    """Paddle 3's predictor applies no pass whose ops the machine cannot run."""
    outputs, passes = run(files, feed), paddle.pir.PassManager(4)
    prefix, executor = str(files[0].with_suffix("")), paddle.static.Executor(PLACE)
    program = paddle.static.load_inference_model(prefix, executor)[0]
    for name in names.split():
        passes.add_pass(name, {})
    passes.run(program)
    paddle.core.serialize_pir_program(program, str(files[0]))
    return files, outputs
