"""Starting `jax.distributed` on one address, with no proxy and no limit on a wait."""

import functools
import os
import socket

import jax

# `initialize` cannot be told where Gloo is to listen, so the CPU's client is made here.
from jax._src import distributed, xla_bridge
from jax.extend import backend
from jaxlib import _jax

from fluidjax.errors import FluidError
from fluidjax.parallel.devices import request_cpu_devices
from fluidjax.parallel.job import endpoint_of, host_and_port

# XLA would abort the job for a process that is only slow. The roster finds those that are gone.
_FOREVER = 365 * 24 * 3600
_NO_TIMEOUT = f"--xla_cpu_collective_timeout_seconds={_FOREVER}"


def listen(host: str, port: int = 0) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        where = endpoint_of(host, port) if port else host
        raise FluidError(f"cannot listen on {where}: {error.strerror}") from None


def free_port(host: str) -> int:
    with listen(host) as probe:
        return int(probe.getsockname()[1])


def start_jax(coordinator: str, host: str, index: int, size: int) -> None:
    """Have JAX span `size` processes, all of which are about to call this."""
    if xla_bridge.backends_are_initialized():
        if jax.default_backend() != "cpu":
            raise FluidError(
                f"trainer {index} cannot join its job, since JAX already holds the GPUs. "
                "Call fleet.init, or transpile the program, before anything uses a place"
            )
        backend.clear_backends()
    request_cpu_devices()
    os.environ["XLA_FLAGS"] = f"{_NO_TIMEOUT} {os.environ.get('XLA_FLAGS', '')}"
    # gRPC would go through http_proxy, which the script may need for its own downloads.
    direct = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy"))  # noqa: SIM112
    hosts = filter(None, [direct, host_and_port(coordinator)[0]])
    os.environ["no_grpc_proxy"] = ",".join(hosts)  # noqa: SIM112
    jax.config.update("jax_check_proxy_envs", False)
    # On JAX 0.12, a job hangs in its collectives if its processes share compiled code on disk.
    jax.config.update("jax_enable_compilation_cache", False)
    # That service would swallow SIGTERM.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator,
        size,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
        heartbeat_timeout_seconds=_FOREVER,
    )
    assert distributed.global_state.client is not None
    gloo = _jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname=host)
    make_cpu = functools.partial(xla_bridge.make_cpu_client, collectives=gloo)
    backend.register_backend_factory("cpu", make_cpu, priority=0, fail_quietly=False)
