"""``pytest -p tests.cuda.shards --shard 0 4`` runs the first of four shares of the tests, without xdist."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--shard", type=int, nargs=2, default=(0, 1), metavar=("NUMBER", "COUNT"))


@pytest.hookimpl(trylast=True)  # after the other rows' tests have been left out
def pytest_collection_modifyitems(config, items):
    number, count = config.getoption("shard")
    items[:] = items[number::count]
