"""Large results take over the memory of dropped ones, never that of one in use. The rest is given back."""

import _thread
import gc
import os
import pickle
import threading
import time

import numpy as np
import pytest

import xops
from tests.safety import scenarios
from tests.safety.processes import isolated, linux_only
from tests.safety.test_growth import MEGABYTE, resident_bytes
from xops._runtime.adapters import library_of
from xops_backends.cpu import pages

pytestmark = [linux_only, pytest.mark.rows("numpy-kernel", "torch-kernel")]
SHAPE = (2049, 4099)  # 34 MB


def filled(backend, value, shape=SHAPE):
    column, row = (backend.asarray(np.full(size, value, "float32")) for size in ((shape[0], 1), shape[1]))
    return xops.broadcast(lambda column, row: (column + row) / 2, column, row)


def address(x):
    return library_of(x).inspect(x)[2]


def test_dropped_memory_is_used_again(backend):
    first = address(filled(backend, 1))
    assert pages._spares
    second = filled(backend, 2)
    assert address(second) == first
    assert (np.asarray(second) == 2).all()


@pytest.mark.parametrize("keep", [lambda x: x, lambda x: x[-1, ::2], lambda x: np.asarray(x).T[5:]])
def test_any_view_keeps_its_values(backend, keep):
    kept = keep(filled(backend, 1))
    for value in (2, 3):
        assert (np.asarray(filled(backend, value)) == value).all()
    assert (np.asarray(kept) == 1).all()


def test_another_size_frees_what_was_spare(backend):
    filled(backend, 1)
    larger = filled(backend, 2, (4000, 4099))
    assert not pages._spares
    assert (np.asarray(pickle.loads(pickle.dumps(larger[::100]))) == 2).all()


@pytest.mark.rows("torch-kernel")
def test_a_tensor_can_be_shared_and_changed_in_training(backend):
    import torch

    shared = filled(backend, 1).share_memory_()
    filled(backend, 2)
    assert bool((shared == 1).all())
    x = torch.ones(SHAPE, requires_grad=True)
    xops.pool(x, "sum", (1, 2), stride=1).relu_().sum().backward()
    assert x.grad[0, :3].tolist() == [1, 2, 2]


def large_result():
    return xops.cast(np.broadcast_to(np.float32(1), SHAPE), "int32")


def assert_given_back(before, seconds=4):
    deadline = time.monotonic() + seconds
    while resident_bytes() > before - 30 * MEGABYTE or scenarios.thread_count() > 1:
        assert time.monotonic() < deadline, "the memory or its timer is still there"
        time.sleep(0.02)


def in_a_thread(action):
    thread = threading.Thread(target=action)
    thread.start()
    thread.join()


def in_the_collector(held):
    cycle = [held.pop()]
    cycle.append(cycle)
    del cycle
    with threading._active_limbo_lock:  # as if the collector had interrupted the start of a thread
        gc.collect()


def given_back_however_it_is_dropped():
    for drop in (list.clear, lambda held: in_a_thread(held.clear), in_the_collector):
        held = [large_result()]
        before = resident_bytes()
        drop(held)
        assert_given_back(before)
        pages._SPARE_SECONDS = 0.05  # the real time need be waited for only once


def kept_while_it_is_reused():
    pages._SPARE_SECONDS = 0.25
    large_result()
    (block,) = pages._spares
    stop = time.monotonic() + 4 * pages._SPARE_SECONDS
    while time.monotonic() < stop:
        time.sleep(0.01)
        large_result()
        assert list(pages._spares) == [block]
        assert scenarios.thread_count() <= 4


def given_back_around_a_fork():
    def drop_and_wait():
        assert not pages._spares
        pages._SPARE_SECONDS = 0.05
        before = resident_bytes()
        held.clear()
        assert_given_back(before)

    held, threads_at_fork = [large_result()], []
    os.register_at_fork(after_in_parent=lambda: threads_at_fork.append(scenarios.thread_count()))
    pages._SPARE_SECONDS = 1000
    large_result()
    assert scenarios.thread_count() == 2
    scenarios.in_child(drop_and_wait)
    assert threads_at_fork == [1], "Python 3.12 would warn"
    drop_and_wait()


def given_back_at_once_with_no_thread_to_be_had():
    def refuse(*args):
        raise RuntimeError("can't start new thread")

    _thread.start_new_thread = refuse
    large_result()
    assert not pages._spares


def exit_with_a_timer_running():
    pages._SPARE_SECONDS = 1000
    exit_with_a_timer_running.dropped_at_exit = large_result()
    large_result()
    assert pages._spares


@pytest.mark.parametrize(
    "scenario",
    [
        given_back_however_it_is_dropped,
        kept_while_it_is_reused,
        given_back_around_a_fork,
        given_back_at_once_with_no_thread_to_be_had,
        exit_with_a_timer_running,
    ],
)
def test_spare_memory(scenario):
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    assert isolated(scenario, env=one_thread, seconds=60) == ("", "")
