"""Threads and forked workers decide as one thread does."""

import gc
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from instances.hurtful import hurtful
from rubick_opt import load, solve

from support import ROOT

# Between them, these reach the LPs, the patterns and HiGHS's own search.
INSTANCES = [load(hurtful(family, 64, seed=3)) for family in ("tight-cpus", "overpromised", "few-moves", "odd-nodes")]
needs_fork = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")


def decided(index):
    return solve(INSTANCES[index % len(INSTANCES)], time_limit=120).to_dict() | {"seconds": 0}


@pytest.fixture(scope="module")
def in_sequence():
    return [decided(index) for index in range(len(INSTANCES))] * 2


def test_threads_that_share_instances(in_sequence):
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(decided, range(8))) == in_sequence
    assert gc.isenabled()


@needs_fork
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_workers_forked_after_a_solve(in_sequence):
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as workers:
        assert list(workers.map(decided, range(4), timeout=120)) == in_sequence[:4]


@needs_fork
def test_a_worker_forked_after_the_caller_ran_highs_on_several_threads():
    program = """
import multiprocessing, highspy, rubick_opt
from instances.generate import generate
highs = highspy.Highs()
highs.setOptionValue("threads", 4)
highs.maximize(highs.addIntegral(ub=3))
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(rubick_opt.solve, [generate("gangs", 64)], {"gap": 0}).get(60).status == "optimal"
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True, capture_output=True)
