"""Threads and forked workers decide as one thread does."""

import gc
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import highspy
import numpy as np
import pytest

from instances.hurtful import hurtful
from rubick_opt import load, solve
from rubick_opt.policies.catalogue import POLICIES
from rubick_opt.solver.highs import Entries, Program

from support import ROOT, job, node, plan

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


def own_highs_runs():
    highs = highspy.Highs()
    highs.silent()
    highs.setOptionValue("threads", 2)
    highs.addVariable(ub=3, obj=-1)
    return highs.run() == highspy.HighsStatus.kOk


def in_new_thread(work):
    """HiGHS remembers a thread's first run."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


@pytest.mark.parametrize("policy", [None, *POLICIES])
def test_the_callers_own_highs_runs_after_a_solve(policy):
    # Workers that accept either GPU type make the placement solve an LP, and too few GPUs make Sia solve one.
    told = {"remaining_work": 900, "deadline_seconds": 10**7}
    waiting = [{"name": f"j{i}", "plans": [plan("two", 2), plan("four", 4, 1.5)], **told} for i in range(5)]
    instance = {"nodes": [node("a", 4, "A"), node("b", 4, "B")], "jobs": [job("old", 1, ["a"], **told), *waiting]}
    assert in_new_thread(lambda: solve(instance, policy=policy).assignments and own_highs_runs())


def test_an_lp_is_solved_after_the_callers_own_highs_ran():
    program = Program(-np.inf, [3.0])
    program.add_columns(np.array([2.0]), np.inf, Entries(np.array([0]), np.array([0]), np.array([1.0])))
    assert in_new_thread(lambda: own_highs_runs() and program.solve_lp()).objective == 6
