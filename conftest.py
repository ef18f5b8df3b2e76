"""One test matrix: a test that takes `backend` runs on every array library, on every route."""

import functools
import gc
import random
import re

import pytest

import xops
from tests.matrix import BACKENDS
from xops._runtime import dispatch, replays
from xops_backends import counters

ROUNDS = 16  # random cases in each property test
ROWS = {f"{backend.name}-{route}": (backend, route) for backend in BACKENDS for route in backend.routes}


def pytest_addoption(parser):
    group = parser.getgroup("xops")
    group.addoption(
        "--backend",
        action="append",
        default=[],
        choices=[*(backend.name for backend in BACKENDS), *ROWS],
        help="run only this library or row, and fail if it cannot load (repeatable)",
    )
    group.addoption("--rounds", type=int, default=1, help="multiply the rounds of every property test")
    group.addoption("--seed", type=int, default=0, help="draw other cases in the property tests")
    group.addoption(
        "--sample", type=float, default=1, help="run this fraction of the tests on the slow rows, by --seed"
    )
    group.addoption(
        "--fraction",
        type=float,
        default=1,
        help="run this fraction of all tests, by --seed, and the system ones",
    )
    group.addoption("--rows-only", action="store_true", help="leave out the tests that take no backend")
    group.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_configure(config):
    gc.set_threshold(20_000)  # by default, walking the libraries' objects takes an eighth of the time
    config.addinivalue_line("markers", "no_kernel: launches nothing on a kernel row (errors, empty arrays)")
    config.addinivalue_line("markers", "rows(*names): runs on these libraries or rows only")
    config.addinivalue_line("markers", "slow: runs only with --slow")
    config.addinivalue_line("markers", "system: of the processor or OS; in any sample of numpy-kernel")
    if names := config.getoption("backend"):
        for row in rows_named(names):
            if isinstance(failure := load(row), Exception):
                raise pytest.UsageError(f"{row} was asked for and cannot load: {failure!r}")


def rows_named(names):
    """The rows that `names` select, by library or by full id. No names select every row."""
    return [row for row, (backend, _) in ROWS.items() if not names or row in names or backend.name in names]


@functools.cache
def load(row):
    """The row's backend, or the exception that says why it cannot run here."""
    backend, route = ROWS[row]
    try:
        return backend(route)
    except Exception as failure:  # each library reports a missing driver with a class of its own
        return failure


def pytest_collection_finish():
    gc.freeze()  # the modules and the tests stay to the end


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("rows")
        suitable = rows_named(marker.args if marker else ())
        rows = [row for row in rows_named(metafunc.config.getoption("backend")) if row in suitable]
        metafunc.parametrize("backend", rows, indirect=True)


def pytest_collection_modifyitems(config, items):
    wanted = {item for item in items if is_wanted(config, item)}
    config.hook.pytest_deselected(items=[item for item in items if item not in wanted])
    items[:] = [item for item in items if item in wanted]


def is_wanted(config, item):
    row = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
    if item.get_closest_marker("system") and "numpy-kernel" in rows_named(config.getoption("backend")):
        return True
    if row not in ROWS and config.getoption("rows_only"):
        return False
    if item.get_closest_marker("slow"):
        return config.getoption("slow")
    fraction = config.getoption("fraction")
    if row in ROWS and ROWS[row][0].is_slow and not item.get_closest_marker("rows"):
        fraction *= config.getoption("sample")
    return fraction == 1 or random.Random(f"{config.getoption('seed')} {item.nodeid}").random() < fraction


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Fails a kernel-row test that passed without a kernel, so the row cannot be the portable one again."""
    launches = counters.launches
    outcome = yield
    on_kernel_row = "backend" in item.fixturenames and item.funcargs["backend"].route == "kernel"
    if on_kernel_row and counters.launches == launches and not item.get_closest_marker("no_kernel"):
        pytest.fail("no kernel ran on a kernel row; mark the test no_kernel if that is right", pytrace=False)
    return outcome


@pytest.fixture
def backend(request):
    """One row of the matrix (see tests/matrix.py). The test runs inside that row's route."""
    row = load(request.param)
    if isinstance(row, Exception):
        pytest.skip(f"{request.param} cannot load: {row!r}")
    for pattern, reason in row.inapplicable:
        if re.search(pattern, request.node.nodeid):
            pytest.skip(f"on {row.name}, {reason}")
    replays._families.clear()  # or which kernels a test gets would depend on the sizes of earlier ones
    with xops.route(row.route), row.context():
        yield row


@pytest.fixture
def seeds(pytestconfig):
    """One seed for each round of a property test."""
    first = pytestconfig.getoption("seed") * 1_000_000
    return range(first, first + ROUNDS * pytestconfig.getoption("rounds"))


@pytest.fixture
def only_general_kernels(monkeypatch):
    """No family has met any size yet, and no size earns a kernel of its own."""
    dispatch._plans.clear()
    replays._families.clear()
    monkeypatch.setattr(replays, "SECONDS_TO_SPECIALISE", float("inf"))
