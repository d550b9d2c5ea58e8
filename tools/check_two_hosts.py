"""Train on two hosts, break the job in three ways, resume it, and compare with an unbroken run.

    python tools/check_two_hosts.py

The hosts are network namespaces joined by a veth pair, so this needs root and iproute2. Each runs
`fluidjax launch` with one trainer and one server, and this file is their script too.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ADDRESSES = "10.77.0.1", "10.77.0.2"
HOSTS = [f"fluidjax-{os.getpid()}-{index}" for index in range(2)]
STEPS, SAVE_EVERY, ROWS = 40, 5, 100_000


def train(folder, fault):
    """Before the step `fault`, say so and wait until the fault has been caused."""
    from paddle import fluid
    from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler import fleet

    fleet.init()
    fluid.default_startup_program().random_seed = 1
    ids, y = fluid.data("ids", [-1, 8], "int64"), fluid.data("y", [-1, 1])
    hidden = fluid.layers.fc(fluid.embedding(ids, [ROWS, 8], is_sparse=True), 16, act="tanh")
    loss = fluid.layers.mse_loss(fluid.layers.fc(hidden, 1), y)
    rate = fluid.layers.exponential_decay(0.01, 10, 0.5)
    fleet.distributed_optimizer(fluid.optimizer.Adam(rate, lazy_mode=True)).minimize(loss)
    done = max((int(saved.suffix[1:]) for saved in folder.glob("step.*")), default=0)
    if fleet.is_server():
        fleet.init_server(folder / f"step.{done}" if done else None)
        fleet.run_server()
        return
    executor, me = fluid.Executor(fluid.CPUPlace()), fleet.worker_index()
    executor.run(fleet.startup_program)
    for step in range(done + 1, STEPS + 1):
        if step == fault:
            (folder / f"ready.{me}").touch()
            while not (folder / "caused").exists():
                time.sleep(0.05)
        batch = np.random.default_rng([step, me]).zipf(1.2, (64, 8)) % ROWS
        feed = {"ids": batch, "y": np.float32(batch[:, :1] % 2)}
        (value,) = executor.run(fleet.main_program, feed, [loss])
        with (folder / f"losses.{me}").open("a") as file:
            print(step, value.item().hex(), file=file)
        if step % SAVE_EVERY == 0:
            fleet.save_persistables(executor, folder / f"step.{step}")
    fleet.stop_worker()


def ip(*words):
    subprocess.run(["ip", *words], check=True)


def set_link(state):
    ip("-n", HOSTS[1], "link", "set", "wire", state)


@contextlib.contextmanager
def two_hosts():
    with contextlib.ExitStack() as stack:
        for host in HOSTS:
            ip("netns", "add", host)
            stack.callback(ip, "netns", "delete", host)
        ip("-n", HOSTS[0], *f"link add wire type veth peer name wire netns {HOSTS[1]}".split())
        for host, address in zip(HOSTS, ADDRESSES, strict=True):
            ip("-n", host, "address", "add", f"{address}/24", "dev", "wire")
            for link in "lo", "wire":
                ip("-n", host, "link", "set", link, "up")
        yield


def kill(launcher):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(launcher.pid, signal.SIGKILL)


def run(folder, fault=0, cause=None):
    """Run the job, and call `cause` with its launchers at the step `fault`."""
    folder.mkdir(exist_ok=True)
    with contextlib.ExitStack() as stack:
        launchers = []
        for host, address in zip(HOSTS, ADDRESSES, strict=True):
            command = ["ip", "netns", "exec", host, sys.executable, "-m", "fluidjax", "launch"]
            command += ["--servers", "1", "--hosts", ",".join(ADDRESSES), "--host", address]
            command += [__file__, folder, str(fault)]
            launchers.append(subprocess.Popen(command, start_new_session=True))
            stack.callback(kill, launchers[-1])
        if cause:
            while len(ready := list(folder.glob("ready.*"))) < 2:
                assert all(one.poll() is None for one in launchers), "the job has ended early"
                time.sleep(0.05)
            cause(launchers)
            (folder / "caused").touch()
        started = time.monotonic()
        statuses = [launcher.wait() for launcher in launchers]
    assert all(statuses) if cause else not any(statuses), statuses
    if cause:
        print(f"== Step {fault}: both hosts had stopped after {time.monotonic() - started:.0f} s")
        for marker in *ready, folder / "caused":
            marker.unlink()


def losses(folder):
    """Each trainer's lines. A step that is taken again must repeat its line."""
    return [set((folder / f"losses.{me}").read_text().splitlines()) for me in range(2)]


def check():
    with two_hosts(), tempfile.TemporaryDirectory() as root:
        run(unbroken := Path(root, "unbroken"))
        run(broken := Path(root, "broken"), 8, lambda launchers: kill(launchers[1]))
        run(broken, 18, lambda launchers: kill(launchers[0]))
        run(broken, 28, lambda _: set_link("down"))
        set_link("up")
        run(broken)
        assert list(map(len, losses(unbroken))) == [STEPS] * 2
        assert losses(broken) == losses(unbroken)
    print(f"== Both trainers' {STEPS} losses are those of the unbroken run, bit for bit")


if __name__ == "__main__":
    train(Path(sys.argv[1]), int(sys.argv[2])) if sys.argv[1:] else check()
