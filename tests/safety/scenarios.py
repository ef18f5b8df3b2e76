"""What programs do with threads, forks and signals. Each scenario needs a fresh process."""

import concurrent.futures
import contextlib
import functools
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
import traceback

import numpy as np

import xops

X = (np.arange(1 << 19) * 7919 % 251).astype("float32").reshape(512, 1024)
ROWS = np.arange(512)[::-1]
# Each is large enough for several threads.
CALLS = [
    (lambda x: xops.cast(x, "uint8"), X.astype("uint8")),
    (lambda x: xops.gather(x, ROWS.tolist()), X[ROWS]),
    (lambda x: xops.pool(x, "max", (2, 2)), X.reshape(256, 2, 512, 2).max(axis=(1, 3))),
    (lambda x: xops.broadcast(lambda x: x * 2 + 1, x), X * 2 + 1),
]


@contextlib.contextmanager
def in_background(step, threads=1):
    """Repeats `step` in other threads for the length of the block, then raises what any of them raised."""
    stop, failures = threading.Event(), []

    def repeat():
        try:
            while not stop.is_set():
                step()
        except BaseException as failure:
            failures.append(failure)

    running = [threading.Thread(target=repeat, daemon=True) for _ in range(threads)]
    for thread in running:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in running:
            thread.join()
    if failures:
        raise failures[0]


def check(number=0, x=X):
    call, expected = CALLS[number % len(CALLS)]
    assert np.array_equal(np.asarray(call(x)), expected)
    return True


def thread_count():
    return len(os.listdir("/proc/self/task"))


def threads_started_by(action):
    before = thread_count()
    action()
    return thread_count() - before


def in_child(action):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            action()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, "the forked child failed or hung"


def first_calls_from_eight_threads():
    xops.set_num_threads(3)
    sys.setswitchinterval(1e-5)
    barrier = threading.Barrier(8)

    def calls(first):
        barrier.wait()
        return all(check(first + i) for i in range(24))

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(calls, range(8)))


def fork_after_threaded_calls():
    def child():
        assert threads_started_by(check) == 2
        check(2)  # a kernel that the parent never compiled
        in_child(check)

    xops.set_num_threads(3)
    assert threads_started_by(check) == 2
    in_child(child)
    assert threads_started_by(check) == 0


def fork_during_the_first_call(number, module):
    """While that call imports `module`."""
    sys.setswitchinterval(1e-5)
    thread = threading.Thread(target=check, args=[number])
    thread.start()
    while module not in sys.modules:
        time.sleep(0)
    in_child(functools.partial(check, number))
    thread.join()


def first_uses_of_a_dtype_while_planning():
    """One thread waits to import `ml_dtypes`, while the thread that it waits for needs a dtype too."""
    from xops import _forks
    from xops._ir import dtypes

    thread = threading.Thread(target=lambda: dtypes.bfloat16.numpy)
    with _forks.lock:
        thread.start()
        time.sleep(0.05)
        assert dtypes.BY_NAME["float8_e5m2"].numpy.itemsize == 1
    thread.join()


def imports_on_demand_hold_up_a_fork():
    from xops import _forks

    unguarded = []

    class Watcher:
        def find_spec(self, name, path, target):
            if name.startswith(("xops", "llvmlite", "ml_dtypes")) and not _forks.lock._is_owned():
                unguarded.append(name)

    sys.meta_path.insert(0, Watcher())
    with tempfile.TemporaryDirectory() as folder:
        xops.Tensor.parse("tensor(user{}):{ann:1.0}").save(f"{folder}/table")
    with xops.route("portable"):
        check(2)
    check(3)
    xops.QType("float8_e4m3fn", 1.0), xops.cast(np.ma.ones(3), "bfloat16")
    q = xops.cast(X, "q8_0")
    q[:1].to_gguf(), q.to_arrays(), xops.QArray.concat([q, q])
    assert not unguarded, unguarded


def shrink_caches():
    """So that nearly every call compiles a kernel and frees another."""
    from xops._runtime import dispatch
    from xops_backends.cpu import launch

    dispatch._plans.capacity = launch._kernels.capacity = 2


def fork_and_evict_during_threaded_calls(forks):
    xops.set_num_threads(3)
    shrink_caches()
    numbers = iter(range(10**9))
    with in_background(check), in_background(lambda: check(next(numbers)), threads=2):
        for number in range(forks):
            time.sleep(0.02)
            in_child(functools.partial(check, number))


def fork_while_another_thread_uses_llvmlite():
    import llvmlite.binding as llvm

    text = "\n".join(f"define void @f{i}() {{ ret void }}" for i in range(3000))
    with in_background(lambda: llvm.parse_assembly(text)):
        for _ in range(2):
            time.sleep(0.02)
            in_child(check)


def eviction_of_a_running_kernel():
    shrink_caches()
    long_call = functools.partial(xops.pool, np.broadcast_to(X[0], (1 << 20, 1024)), "max", 1 << 20, axes=0)
    with in_background(lambda: np.testing.assert_array_equal(long_call(), X[:1])):
        for number in range(12):
            check(number)


def multiprocessing_workers(method):
    xops.set_num_threads(2)
    check()
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert all(pool.map(check, range(2)))


def torch_threads_and_data_loaders():
    import torch

    x = torch.tensor(X)
    torch.set_num_threads(1)
    xops.set_num_threads(4)
    assert threads_started_by(lambda: check(0, x)) == 0
    assert torch.get_num_threads() == 1

    torch.set_num_threads(3)
    (x + 1).sum()
    assert threads_started_by(lambda: check(0, x)) == 0, "torch's own team was not used"
    assert torch.get_num_threads() == 3
    with in_background(lambda: check(0, x), threads=2):
        in_child(lambda: check(0, x))

    class Checks(torch.utils.data.Dataset):
        def __getitem__(self, number):
            return check(number, x) and check(number)

    loader = torch.utils.data.DataLoader(Checks(), sampler=range(4), num_workers=2, timeout=60)
    assert list(map(bool, loader)) == [True] * 4


def interrupt_a_long_call():
    xops.set_num_threads(3)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    x, out = np.broadcast_to(np.float32(1), (4096, 2048, 32)), np.zeros((4096, 1, 32), "float32")
    xops.pool(x, "max", 2048, axes=1, out=out)
    for delay in (0.001, 0.01):
        with contextlib.suppress(KeyboardInterrupt):
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
            while True:
                xops.pool(x, "max", 2048, axes=1, out=out)
        out[...] = 7
        time.sleep(0.05)
        assert (out == 7).all(), "a worker was still writing"
        check()


def interrupt_first_calls(seed):
    """An interrupt at any point of importing, planning or compiling leaves xops usable."""
    xops.set_num_threads(3)
    check()
    shrink_caches()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for number, delay in enumerate(np.random.default_rng(seed).uniform(1e-4, 0.03, 12)):
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, delay)
            check(number)
            time.sleep(delay)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:  # it would hang on a lock that was left held
        assert pool.submit(check, 1).result()
    exec("")  # if its last `exec` was interrupted, CPython exits as if nothing had caught that


def exit_during_calls():
    def forever(number):
        while True:
            check(number())

    xops.set_num_threads(3)
    check()
    shrink_caches()
    for number in (int, iter(range(10**9)).__next__):
        threading.Thread(target=forever, args=(number,), daemon=True).start()
    time.sleep(0.15)


def restricted_affinity():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    assert xops.get_num_threads() == 1
    assert threads_started_by(check) == 0
    xops.set_num_threads(8)  # more threads than CPUs must not wait for each other
    assert all(check() for _ in range(100))


def idle_workers():
    xops.set_num_threads(4)
    assert threads_started_by(check) == 3
    time.sleep(0.1)
    start = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - start < 0.01


def limited_by_threadpoolctl():
    import threadpoolctl

    xops.set_num_threads(5)
    (pool,) = (info for info in threadpoolctl.threadpool_info() if info["user_api"] == "xops")
    assert pool["num_threads"] == 5
    with threadpoolctl.threadpool_limits(1):
        assert threads_started_by(check) == 0
    with threadpoolctl.threadpool_limits(3, user_api="xops"):
        assert threads_started_by(check) == 2
    assert xops.get_num_threads() == 5


def beside_numba():
    import numba

    def compiled_sum():
        assert numba.njit(lambda x: x.sum())(ROWS) == ROWS.sum()

    shrink_caches()
    check()
    compiled_sum()
    with in_background(compiled_sum):
        assert all(check(number) for number in range(20))
        in_child(functools.partial(check, 2))
    assert numba.njit(lambda x: (x * 2).sum(), parallel=True)(ROWS) == 2 * ROWS.sum()
    check()
