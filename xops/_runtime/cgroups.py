"""The CPU quota of Linux's control groups, which is how containers and systemd limit a process."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator

# Between them, a version's files hold the quota and then its period, in microseconds.
_QUOTA_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}


def cpu_quota(process: str = "/proc/self") -> int | None:
    """How many CPUs the tightest quota on a process pays for, rounded up. None if it has none."""
    try:
        quotas = [_quota(folder, _QUOTA_FILES[version]) for version, folder in _groups(process)]
    except (OSError, ValueError):  # not Linux, or a sandbox with a /proc of its own
        return None
    return min(filter(None, quotas), default=None)


def _groups(process: str) -> Iterator[tuple[str, str]]:
    """The version and folder of each group that may limit the process: its own, and those above them."""
    own = {}
    for line in _lines(process, "cgroup"):
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = _names(group)
    for line in _lines(process, "mountinfo"):
        mount, _, filesystem = line.partition(" - ")
        version, *_, options = filesystem.split(" ")
        if version not in own or (version == "cgroup" and "cpu" not in options.split(",")):
            continue
        top, folder = map(_unescaped, mount.split(" ")[3:5])  # a container mounts only a part of the tree
        below = own[version][len(_names(top)) :]
        if own[version] == _names(top) + below and ".." not in below:
            for depth in range(len(below) + 1):
                yield version, os.path.join(folder, *below[:depth])


def _quota(folder: str, files: tuple[str, ...]) -> int | None:
    try:
        quota, period = map(int, " ".join(line for name in files for line in _lines(folder, name)).split())
    except (OSError, ValueError):  # a group with no quota lacks the files, or says "max"
        return None
    return math.ceil(quota / period) if quota > 0 and period > 0 else None


def _lines(folder: str, name: str) -> list[str]:
    with open(os.path.join(folder, name), "rb") as file:
        return [os.fsdecode(line) for line in file.read().splitlines()]


def _names(path: str) -> list[str]:
    return [name for name in path.split("/") if name]


def _unescaped(path: str) -> str:
    """The table of mounts writes a space or a backslash as its octal code."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)
