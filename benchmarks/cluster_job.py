"""One process of `cluster.py`'s job, which trains the CTR network. Runs on Python 3.7."""

import argparse
import contextlib
import json
import os
import socket
import struct
import time

import networks
import numpy as np
import paddle.fluid as fluid

BATCHES = 8
BYTES_ACKNOWLEDGED = 120  # the offset in Linux's tcp_info


def bytes_sent():
    total = 0
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            link = socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM)
            with link:
                info = link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
            total += struct.unpack_from("Q", info, BYTES_ACKNOWLEDGED)[0]
    return total


def peak_megabytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if "VmHWM" in line) / 1024


def train(executor, program, loss, draw, options, me):
    rng, place = np.random.RandomState(me), fluid.CPUPlace()
    batches = [draw(rng) for _ in range(BATCHES)]
    for batch in batches:
        for name, value in batch.items():
            if isinstance(value, tuple):
                batch[name] = fluid.create_lod_tensor(value[0], [value[1].tolist()], place)

    def steps(count):
        seconds = []
        for step in range(count):
            start = time.perf_counter()
            (value,) = executor.run(
                program, batches[step % BATCHES], [loss], use_program_cache=True
            )
            seconds.append(time.perf_counter() - start)
        return seconds, value.item()

    steps(options.warm_up)
    before = bytes_sent()
    seconds, last = steps(options.steps)
    report = {"ms": 1e3 * np.median(seconds), "bytes": (bytes_sent() - before) / options.steps}
    if options.checkpoint:
        start = time.perf_counter()
        if me == 0:
            fluid.io.save_persistables(executor, options.checkpoint, program)
        steps(1)  # which the others can finish only after the save
        saved = time.perf_counter()
        fluid.io.load_persistables(executor, options.checkpoint, program)
        steps(1)
        report.update(save=saved - start, load=time.perf_counter() - saved)
    return dict(report, loss=last, megabytes=peak_megabytes())


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--rows", type=int, default=10**6)
    parser.add_argument("--longest", type=int, default=1)
    parser.add_argument("--warm-up", type=int, default=2 * BATCHES)
    parser.add_argument("--steps", type=int, default=5 * BATCHES)
    parser.add_argument("--sgd", action="store_true")
    parser.add_argument("--checkpoint")
    options = parser.parse_args()
    optimizer = fluid.optimizer.SGD(0.01) if options.sgd else None
    loss, draw = networks.ctr(options.rows, options.longest, optimizer)

    servers = os.environ["PADDLE_PSERVERS_IP_PORT_LIST"]
    me, trainers = (int(os.environ[f"PADDLE_{name}"]) for name in ("TRAINER_ID", "TRAINERS_NUM"))
    transpiler = fluid.DistributeTranspiler()
    transpiler.transpile(me, pservers=servers, trainers=trainers, sync_mode=True)
    if os.environ["TRAINING_ROLE"] == "PSERVER":
        program, startup = transpiler.get_pserver_programs(servers.split(",")[me])
        executor = fluid.Executor(fluid.CPUPlace())
        executor.run(startup)
        executor.run(program)
        return
    program, executor = transpiler.get_trainer_program(), fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    print(json.dumps(train(executor, program, loss, draw, options, me)))
    executor.close()


if __name__ == "__main__":
    main()
