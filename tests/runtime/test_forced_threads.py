"""PCANET_FORCE_THREADS, on which the tests of thread invariance rely."""

import os
import subprocess
import sys

import pytest

from pcanet._runtime.native import core

COUNT_STARTED_THREADS = """
import numpy as np, psutil
from pcanet import ops
initial_count = psutil.Process().num_threads()
ops.pool2d(np.ones((32, 4, 4), np.float32), 2, n_threads=3)
print(psutil.Process().num_threads() - initial_count)
"""


def count_started_threads(**variables):
    command = [sys.executable, "-c", COUNT_STARTED_THREADS]
    return int(subprocess.check_output(command, env=os.environ | variables))


@pytest.mark.spawns
@pytest.mark.skipif(not core.has_openmp, reason="the core was built without OpenMP")
def test_small_input_uses_all_requested_threads_only_in_tests():
    assert count_started_threads() == 2
    assert count_started_threads(PCANET_FORCE_THREADS="0") == 0
