"""Make the demo's model and data with the original framework.

Needs Python 3.7, with paddlepaddle==1.8.5, protobuf<3.21 and scikit-learn:

    python train_in_fluid.py [FOLDER]

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998), UCI
Machine Learning Repository, licensed CC BY 4.0: the 1,797 images that scikit-learn ships, with
their pixels scaled here from 0..16 to 0..1.
"""

import sys
from pathlib import Path
from typing import Dict

import numpy as np
from paddle import fluid
from paddle.fluid.proto.framework_pb2 import ProgramDesc
from sklearn.datasets import load_digits

TRAIN_IMAGES = 1440
EPOCHS = 20
BATCH = 32
SEED = 1


def digits() -> Dict[str, np.ndarray]:
    data = load_digits()
    images = (data.images[:, None] / 16).astype("float32")
    labels = data.target[:, None].astype("int64")
    return {
        "train_images": images[:TRAIN_IMAGES],
        "train_labels": labels[:TRAIN_IMAGES],
        "test_images": images[TRAIN_IMAGES:],
        "test_labels": labels[TRAIN_IMAGES:],
    }


def network(image: fluid.Variable) -> fluid.Variable:
    hidden = image
    for filters in (16, 32):
        hidden = fluid.layers.conv2d(hidden, filters, filter_size=3, padding=1, bias_attr=False)
        hidden = fluid.layers.batch_norm(hidden, act="relu")
        hidden = fluid.layers.pool2d(hidden, pool_size=2, pool_stride=2)
    hidden = fluid.layers.fc(hidden, 64, act="relu")
    hidden = fluid.layers.dropout(hidden, 0.25, dropout_implementation="upscale_in_train")
    return fluid.layers.fc(hidden, 10, act="softmax")


def train(data: Dict[str, np.ndarray], folder: Path) -> None:
    main, startup = fluid.default_main_program(), fluid.default_startup_program()
    main.random_seed = startup.random_seed = SEED
    probabilities = network(fluid.data("image", [None, 1, 8, 8]))
    label = fluid.data("label", [None, 1], "int64")
    loss = fluid.layers.mean(fluid.layers.cross_entropy(probabilities, label))
    for_test = main.clone(for_test=True)
    fluid.optimizer.Adam(2e-3).minimize(loss)

    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(startup)
    random = np.random.RandomState(SEED)
    for _ in range(EPOCHS):
        for batch in random.permutation(TRAIN_IMAGES).reshape(-1, BATCH):
            feed = {"image": data["train_images"][batch], "label": data["train_labels"][batch]}
            executor.run(main, feed)
    target = for_test.global_block().var(probabilities.name)
    fluid.io.save_inference_model(
        str(folder), ["image"], [target], executor, for_test, params_filename="__params__"
    )


def drop_call_stacks(path: Path) -> None:
    """Fluid notes where each op was made, with the paths of the machine that made it."""
    program = ProgramDesc.FromString(path.read_bytes())
    for op in program.blocks[0].ops:
        for attr in [attr for attr in op.attrs if attr.name == "op_callstack"]:
            op.attrs.remove(attr)
    path.write_bytes(program.SerializeToString())


def predict(folder: Path, images: np.ndarray) -> np.ndarray:
    executor = fluid.Executor(fluid.CPUPlace())
    with fluid.scope_guard(fluid.Scope()):
        program, _, targets = fluid.io.load_inference_model(
            str(folder), executor, params_filename="__params__"
        )
        return executor.run(program, {"image": images}, targets)[0]


def main(folder: Path) -> None:
    data = digits()
    train(data, folder / "model")
    drop_call_stacks(folder / "model" / "__model__")
    probabilities = predict(folder / "model", data["test_images"])
    np.savez_compressed(str(folder / "digits.npz"), test_probabilities=probabilities, **data)
    right = probabilities.argmax(1) == data["test_labels"][:, 0]
    print(f"{right.sum()} of {right.size} test images are right")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
