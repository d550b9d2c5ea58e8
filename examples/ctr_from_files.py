"""Train a click-through model from slot files, and measure its AUC on a file it has not seen.

    python examples/ctr_from_files.py

The clicks are made up: each user, ad and word has a hidden effect on the chance of one.
"""

import tempfile
from pathlib import Path

import numpy as np

from fluidjax import fluid

IDS, BATCH_SIZE, EPOCHS = 200, 128, 3
SLOTS = "user", "ad", "words"


def write_clicks(path, random, effects, lines=4096):
    """Each line is `1 user 1 ad n words... 1 price 1 clicked`. Id 0 is kept for padding."""
    with path.open("w") as file:
        for _ in range(lines):
            slots = [random.integers(1, IDS, size) for size in (1, 1, random.integers(1, 5))]
            price = random.random()
            logit = (
                sum(effect[ids].sum() for effect, ids in zip(effects, slots, strict=True)) - price
            )
            clicked = int(random.random() < 1 / (1 + np.exp(-logit)))
            counted = [
                token for values in (*slots, [price], [clicked]) for token in (len(values), *values)
            ]
            print(*counted, file=file)


def build_model():
    layers = fluid.layers
    slots = [fluid.data(name, [None, 1], "int64", lod_level=1) for name in SLOTS]
    price = fluid.data("price", [None, 1], "float32")
    clicked = fluid.data("clicked", [None, 1], "int64")
    vectors = [
        layers.sequence_pool(layers.embedding(ids, [IDS, 8], is_sparse=True), "sum")
        for ids in slots
    ]
    hidden = layers.fc(layers.concat([*vectors, price], axis=1), 32, act="relu")
    chances = layers.fc(hidden, 2, act="softmax")
    loss = layers.mean(layers.cross_entropy(chances, clicked))
    return [*slots, price, clicked], chances, loss


def open_dataset(kind, variables, files):
    dataset = fluid.DatasetFactory().create_dataset(kind)
    dataset.set_use_var(variables)
    dataset.set_batch_size(BATCH_SIZE)
    dataset.set_thread(2)
    dataset.set_filelist(files)
    return dataset


def main(folder):
    random = np.random.default_rng(0)
    effects = random.normal(size=(len(SLOTS), IDS))
    files = [folder / f"part-{number}.txt" for number in range(4)]
    for path in files:
        write_clicks(path, random, effects)

    training, startup = fluid.Program(), fluid.Program()
    startup.random_seed = 1
    with fluid.program_guard(training, startup):
        variables, chances, loss = build_model()
        testing = training.clone(for_test=True)
        fluid.optimizer.Adam(0.005, lazy_mode=True).minimize(loss)
    with fluid.program_guard(testing, startup):
        block = testing.global_block()
        auc, _, counts = fluid.layers.auc(block.var(chances.name), block.var("clicked"))

    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(startup)
    seen = open_dataset("InMemoryDataset", variables, files[:-1])
    unseen = open_dataset("QueueDataset", variables, files[-1:])
    seen.load_into_memory()
    for epoch in range(1, EPOCHS + 1):
        seen.local_shuffle()
        executor.train_from_dataset(training, seen)
        for count in counts:
            tensor = fluid.global_scope().find_var(count.name).get_tensor()
            tensor.set(np.zeros_like(np.array(tensor)), fluid.CPUPlace())
        for (feed,) in fluid.io.DataLoader.from_dataset(unseen, fluid.cpu_places(1)):
            (area,) = executor.run(testing, feed, [auc])
        print(f"epoch {epoch}: AUC {area.item():.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
