import os
import subprocess
import sys

import numpy as np

from tests.fluid.dygraph import trainer


def test_two_processes_train_as_one_does_on_all_the_rows(eager, tmp_path):
    command = [sys.executable, "-m", "fluidjax", "launch", "-n", "2", trainer.__file__, tmp_path]
    path = os.pathsep.join(filter(None, sys.path))
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": path, "XLA_FLAGS": ""})
    first, second = (np.load(tmp_path / f"{rank}.npy") for rank in range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, trainer.train(0, 1), 1e-5, 1e-6)
