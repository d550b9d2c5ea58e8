"""Measure the data feeds: parsing speed, memory while streaming, and training from files.

    python benchmarks/feeds.py --fluid-python /path/to/python-with-paddle-1.8.5

Each figure comes from a fresh process. Fluid's run this same file, so it keeps to Python 3.7.
"""

import argparse
import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

DENSE, SLOTS, TABLE_ROWS, BATCH_SIZE = 13, 26, 1_000_000, 512
PASSES = 3

# Every contender gets the same allocator. MKL needs telling to use its AVX2 kernels on AMD.
TUNING = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "2147483647",
    "MALLOC_ARENA_MAX": "1",
    "MKL_DEBUG_CPU_TYPE": "5",
}


def write_criteo_like(path, instances, seed):
    random = np.random.default_rng(seed)
    dense = random.random((instances, DENSE)).tolist()
    ids = random.integers(1, TABLE_ROWS, (instances, SLOTS)).tolist()
    labels = random.integers(2, size=instances).tolist()
    line = f"{DENSE}" + " {:.6g}" * DENSE + " 1 {}" * (SLOTS + 1) + "\n"
    path.write_text("".join(line.format(*dense[i], *ids[i], labels[i]) for i in range(instances)))


def open_dataset(fluid, kind, files, threads):
    dense = fluid.data("dense", [-1, DENSE], "float32")
    slots = [fluid.data(f"C{n}", [-1, 1], "int64", lod_level=1) for n in range(SLOTS)]
    label = fluid.data("label", [-1, 1], "int64")
    dataset = fluid.DatasetFactory().create_dataset(kind)
    dataset.set_use_var([dense, *slots, label])
    dataset.set_batch_size(BATCH_SIZE)
    dataset.set_thread(threads)
    dataset.set_filelist(files)
    return dataset, (dense, slots, label)


def timed(action):
    wall, cpu = time.perf_counter(), time.process_time()
    action()
    return {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


def first_and_best(passes):
    return {"first": passes[0]["wall"], **min(passes[1:], key=lambda times: times["wall"])}


def parse(fluid, files, threads):
    passes = []
    for _ in range(1 + PASSES):
        with fluid.program_guard(fluid.Program()):
            dataset, _ = open_dataset(fluid, "InMemoryDataset", files, threads)
        passes.append(timed(dataset.load_into_memory))
        dataset.release_memory()
    return first_and_best(passes)


def stream(fluid, files, threads, repeats):
    dataset, _ = open_dataset(fluid, "QueueDataset", files * repeats, threads)
    for _ in fluid.io.DataLoader.from_dataset(dataset, fluid.cpu_places(1)):
        pass
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"peak_mb": peak / (1e6 if sys.platform == "darwin" else 1e3)}


def train(fluid, files, threads, kind):
    layers = fluid.layers
    dataset, (dense, slots, label) = open_dataset(fluid, kind, files, threads)
    vectors = [
        layers.embedding(ids, [TABLE_ROWS, 16], is_sparse=True, param_attr="table") for ids in slots
    ]
    hidden = layers.concat([*(layers.sequence_pool(v, "sum") for v in vectors), dense], axis=1)
    for _ in range(3):
        hidden = layers.fc(hidden, 400, act="relu")
    loss = layers.mean(layers.cross_entropy(layers.fc(hidden, 2, act="softmax"), label))
    fluid.optimizer.Adam(1e-4, lazy_mode=True).minimize(loss)
    executor, program = fluid.Executor(fluid.CPUPlace()), fluid.default_main_program()
    executor.run(fluid.default_startup_program())
    if kind == "InMemoryDataset":
        dataset.load_into_memory()
    return first_and_best(
        [timed(lambda: executor.train_from_dataset(program, dataset)) for _ in range(1 + PASSES)]
    )


def work(package, task, arguments):
    if package == "fluid":
        from paddle import fluid
    else:
        from fluidjax import fluid
    result = {"parse": parse, "stream": stream, "train": train}[task](fluid, **arguments)
    print("\n" + json.dumps(result))


def measure(python, package, task, environment, **arguments):
    command = [python, os.path.abspath(__file__), "--work", json.dumps([package, task, arguments])]
    with tempfile.TemporaryDirectory() as scratch:  # Fluid leaves files where it runs.
        settings = {**os.environ, **environment}
        done = subprocess.run(command, env=settings, cwd=scratch, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{package} failed to {task}:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def report_parsing(pythons, files, cores):
    megabytes = sum(map(os.path.getsize, files)) / 1e6
    print(f"load_into_memory of {megabytes:.0f} MB, in MB/s")
    for threads, package in itertools.product(sorted({1, cores}), pythons):
        times = measure(pythons[package], package, "parse", TUNING, files=files, threads=threads)
        print(f"  {package:8} {threads} thread(s): {rates(megabytes, times)}")


def report_streaming(files, cores, sizes):
    print("Peak memory while streaming")
    megabytes = sum(map(os.path.getsize, files)) / 1e6
    for repeats in (max(round(size / megabytes), 1) for size in sizes):
        arguments = {"files": files, "threads": cores, "repeats": repeats}
        peak = measure(sys.executable, "fluidjax", "stream", {}, **arguments)["peak_mb"]
        print(f"  {repeats * megabytes:6.0f} MB read: {peak:.0f} MB")


def report_training(pythons, files, cores, instances):
    print(f"train_from_dataset on {instances} instances, in instances/s")
    best = dict.fromkeys(pythons, 0.0)
    for package, kind in itertools.product(pythons, ["QueueDataset", "InMemoryDataset"]):
        # Fluid can spend the cores on lock-free trainers, or on each matrix product.
        for threads in sorted({1, cores}) if package == "fluid" else [cores]:
            blas = str(cores // threads)
            tuning = dict(TUNING)
            if package == "fluid":
                tuning.update(OMP_NUM_THREADS=blas, FLAGS_paddle_num_threads=blas)
            arguments = {"files": files, "threads": threads, "kind": kind}
            times = measure(pythons[package], package, "train", tuning, **arguments)
            best[package] = max(best[package], instances / times["wall"])
            print(f"  {package:8} {kind:15} {threads} thread(s): {rates(instances, times)}")
    if "fluid" in best:
        print(f"  best against best: {best['fluidjax'] / best['fluid']:.2f}x")


def rates(amount, times):
    best, cpu, first = (amount / times[key] for key in ("wall", "cpu", "first"))
    return f"{best:.0f} ({cpu:.0f} by CPU time; {first:.0f} in the first pass)"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fluid-python", help="the path of a Python that has paddlepaddle 1.8.5")
    parser.add_argument("--only", choices=["parse", "stream", "train"])
    parser.add_argument("--cores", type=int, default=os.cpu_count())
    parser.add_argument("--batches", type=int, default=100, help="in each file; one file a core")
    parser.add_argument("--stream-mb", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--work", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(*options.work)
    pythons = {"fluidjax": sys.executable}
    if options.fluid_python:
        pythons["fluid"] = os.path.abspath(options.fluid_python)
    cores, instances = options.cores, options.batches * BATCH_SIZE
    with tempfile.TemporaryDirectory() as folder:
        files = [os.path.join(folder, f"part-{number}.txt") for number in range(cores)]
        for seed, file in enumerate(files):
            write_criteo_like(Path(file), instances, seed)
        if options.only in (None, "parse"):
            report_parsing(pythons, files * 4, cores)
        if options.only in (None, "stream"):
            report_streaming(files, cores, options.stream_mb)
        if options.only in (None, "train"):
            report_training(pythons, files, cores, instances * cores)


if __name__ == "__main__":
    main()
