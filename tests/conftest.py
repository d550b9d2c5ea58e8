import os

# Four virtual devices for the data-parallel tests. The suite's programs are tiny, so compiling
# them is nearly all of its time, and LLVM's optimisations would only add to that.
FLAGS = "--xla_force_host_platform_device_count=4 --xla_backend_optimization_level=0"
os.environ.setdefault("XLA_FLAGS", FLAGS)
