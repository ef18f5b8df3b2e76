"""The environment and control groups bound the default number of threads."""

import functools
import os

import pytest

import xops
from tests.safety import scenarios
from tests.safety.processes import isolated, linux_only
from xops._runtime import cgroups, threads

threadpoolctl = pytest.importorskip("threadpoolctl")
CPUS = 16
V1 = "37 36 0:33 {top} {root}/cpu rw,relatime shared:9 - cgroup cgroup rw,cpu,cpuacct"
V2 = "46 36 0:42 {top} {root}/unified rw,relatime - cgroup2 cgroup2 rw,nsdelegate"
CPUSET = "39 36 0:35 / {root}/cpuset rw,relatime - cgroup cgroup rw,cpuset"


@pytest.fixture(autouse=True)
def unlimited_machine(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(CPUS), raising=False)
    monkeypatch.setattr(threads, "_cpu_quota", lambda: None)
    monkeypatch.setattr(threads, "_limit", None)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.parametrize(
    ("value", "count"),
    [
        *[("1", 1), (" 3 ", 3), ("4,2", 4), ("2, 8", 2), ("64", CPUS)],
        *[(junk, CPUS) for junk in ("", "0", "-2", "2.5", "many", ",2", "²")],
    ],
)
def test_omp_num_threads(monkeypatch, value, count):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert xops.get_num_threads() == count


@pytest.mark.parametrize(("quota", "value", "count"), [(3, "5", 3), (5, "3", 3), (40, "", CPUS)])
def test_the_tightest_limit_holds(monkeypatch, quota, value, count):
    monkeypatch.setattr(threads, "_cpu_quota", lambda: quota)
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert xops.get_num_threads() == count


def test_a_chosen_count_overrides_the_limits(monkeypatch):
    monkeypatch.setattr(threads, "_cpu_quota", lambda: 3)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with threadpoolctl.threadpool_limits(CPUS, user_api="xops"):
        assert xops.get_num_threads() == CPUS
    assert xops.get_num_threads() == 2
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert xops.get_num_threads() == 3, "leaving the block froze the default"
    xops.set_num_threads(7)
    assert xops.get_num_threads() == 7


def mock_process(folder, groups, mounts, files, top="/"):
    """A stand-in for /proc/self, whose mounts hold `files`."""
    root = folder / "control groups"
    escaped = str(root).replace(" ", r"\040")
    (folder / "cgroup").write_text(groups + "\n")
    (folder / "mountinfo").write_text("".join(f"{m.format(top=top, root=escaped)}\n" for m in mounts))
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return str(folder)


def v1(group, quota, period=100000):
    return {f"{group}/cpu.cfs_quota_us": str(quota), f"{group}/cpu.cfs_period_us": str(period)}


def v2(group, text):
    return {f"unified/{group}/cpu.max": text}


QUOTAS = {
    "v2 container": (2, "0::/", [V2], v2(".", "200000 100000")),
    "v2 fraction": (2, "0::/", [V2], v2(".", "150000 100000")),
    "v2 under one CPU": (1, "0::/", [V2], v2(".", "1000 100000")),
    "v2 unlimited": (None, "0::/", [V2], v2(".", "max 100000")),
    "v2 parent": (3, "0::/a/b/c", [V2], v2("a", "150000 50000") | v2("a/b/c", "max 100000")),
    "v2 tighter parent": (2, "0::/a/b", [V2], v2("a", "200000 100000") | v2("a/b", "800000 100000")),
    "v2 tighter child": (2, "0::/a/b:c", [V2], v2("a", "800000 100000") | v2("a/b:c", "200000 100000")),
    "v2 sibling": (None, "0::/a", [V2], v2("b", "100000 100000")),
    "v2 outside the namespace": (None, "0::/../b", [V2], v2(".", "100000 100000")),
    "v1 unlimited": (None, "1:cpu,cpuacct:/", [V1], v1("cpu", -1)),
    "v1 parent": (4, "1:cpu,cpuacct:/a/b", [V1], v1("cpu/a", 40000, 10000) | v1("cpu/a/b", -1)),
    "v1 container": (2, "1:cpu,cpuacct:/docker/x", [V1], v1("cpu", 200000), "/docker/x"),
    "v1 within a container": (1, "1:cpu:/docker/x/a", [V1], v1("cpu", -1) | v1("cpu/a", 1000), "/docker/x"),
    "v1 another container": (None, "1:cpu:/docker/xy", [V1], v1("cpu", 200000), "/docker/x"),
    "both versions": (
        3,
        "3:cpuset:/b\n1:cpu,cpuacct:/a\n0::/",
        [CPUSET, V1, V2],
        v1("cpu/a", 300000) | v1("cpu/b", 100000) | v1("cpuset/a", 100000),
    ),
    "not mounted": (None, "0::/", [], {}),
    "junk quota": (None, "0::/a", [V2], v2(".", "100000 0") | v2("a", "")),
    "junk tables": (None, "junk", ["junk"], {}),
}


@linux_only
@pytest.mark.parametrize("name", QUOTAS)
def test_cgroup_quota(tmp_path, name):
    expected, *system = QUOTAS[name]
    assert cgroups.cpu_quota(mock_process(tmp_path, *system)) == expected


def test_no_quota_without_proc(tmp_path):
    assert cgroups.cpu_quota(str(tmp_path)) is None


def threads_of_a_call(count, process):
    os.sched_getaffinity = lambda process: range(CPUS)
    threads._cpu_quota = functools.partial(cgroups.cpu_quota, process)
    assert scenarios.threads_started_by(scenarios.check) == count - 1


@linux_only
@pytest.mark.parametrize(("quota", "value", "count"), [("max", "1", 1), ("300000", "", 3)])
def test_kernels_keep_to_the_limit(tmp_path, quota, value, count):
    process = mock_process(tmp_path, "0::/", [V2], v2(".", f"{quota} 100000"))
    isolated(threads_of_a_call, count, process, env={"OMP_NUM_THREADS": value})
