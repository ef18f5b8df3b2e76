"""Runs the seeded tests with one new seed after another: ``python -m tests.safety.soak --minutes 20``.

Other arguments go to pytest. This module is also the plug-in that picks the tests and ends the last run.
"""

import argparse
import itertools
import subprocess
import sys
import time

import pytest


def pytest_addoption(parser):
    parser.addoption("--until", type=float, help="start no test after this Unix time")


def pytest_collection_modifyitems(items):
    """The tests that differ from run to run, by their seed or by the timing of threads."""
    varying = [item for item in items if "seeds" in item.fixturenames or item.path.stem == "test_processes"]
    items[:] = sorted(varying, key=lambda item: item.path.parent.name != "safety")


def pytest_runtest_setup(item):
    if time.time() > item.config.getoption("until"):
        pytest.skip("the time is up")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1, help="the first seed")
    options, others = parser.parse_known_args()
    start = time.time()
    until = start + 60 * options.minutes
    for seed in itertools.count(options.seed):
        arguments = ["-qx", "-p", __spec__.name, f"--until={until}", f"--seed={seed}", *others]
        if subprocess.run([sys.executable, "-m", "pytest", *arguments]).returncode:
            sys.exit(f"failed after {(time.time() - start) / 60:.1f} minutes; repeat with --seed={seed}")
        if time.time() > until:
            break
    print(f"clean for {(time.time() - start) / 60:.1f} minutes, with seeds {options.seed} to {seed}")


if __name__ == "__main__":
    main()
