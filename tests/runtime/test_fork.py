"""A fork while another thread holds a resource must not deadlock the parent or the child."""

import pytest
from support import run_python

SCRIPT = """
import os, signal, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
import pcanet

signal.alarm(120)
has_entered = threading.Event()
{setup}

def run_in_background():
    {background}

thread = threading.Thread(target=run_in_background)
thread.start()
has_entered.wait()
if (process_id := os.fork()) == 0:
    signal.alarm(60)
    {child}
    os._exit(0)
thread.join()
print(os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]))
"""

CASES = {
    "blas_lock_and_thread_pool": (
        "from pcanet._runtime.threads import use_single_blas_thread",
        "with use_single_blas_thread(), ThreadPoolExecutor(1) as executor: "
        "has_entered.set(); time.sleep(0.2); executor.submit(int).result()",
        "with use_single_blas_thread(): pass",
    ),
    "blas_worker_threads": (
        "import numpy as np; from pcanet._runtime.threads import limit_blas_threads; "
        "matrix = np.ones((600, 600))",
        "with limit_blas_threads(2): has_entered.set(); [matrix @ matrix for _ in range(20)]",
        "assert (matrix @ matrix == 600).all()",
    ),
    "progress_bar_lock": (
        "import pcanet._runtime.threads; from tqdm import tqdm",
        "with tqdm.get_lock(): has_entered.set(); time.sleep(0.2)",
        "tqdm(disable=True)",
    ),
    "lazy_import": (
        "sys.addaudithook(lambda event, arguments: event == 'import' "
        "and arguments[0] == 'numpy' and has_entered.set())",
        "pcanet.ops.pool2d",
        "pcanet.ops.pool2d",
    ),
}


@pytest.mark.spawns
@pytest.mark.parametrize("case", CASES)
def test_fork_does_not_deadlock(case):
    setup, background, child = CASES[case]
    result = run_python(SCRIPT.format(setup=setup, background=background, child=child))
    assert result.stdout.strip() == "0", result.stderr
