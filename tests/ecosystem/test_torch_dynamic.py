"""One compiled or exported graph serves every size."""

import io
import itertools

import pytest
from array_api_compat import array_namespace

import xops
from tests.calls import described, refused
from tests.ecosystem.uses import INT8

torch = pytest.importorskip("torch")
from tests.ecosystem.dynamic_uses import DYNAMIC, SIZES, inputs  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Dynamo detected")  # in array-api-compat
Dim = torch.export.Dim
SHAPES = (
    {0: Dim("batch"), 2: Dim("height", min=8), 3: Dim("width", min=8)},
    {0: Dim("bags"), 1: Dim("length")},
)


def cases(*quick):
    """Every use, of which all but the `quick` need ``--slow``."""
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in DYNAMIC]


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, i):
        return self.function(x, i)


def compiled(function, backend="aot_eager", dynamic=True):
    """The compiled function, and the list of the graphs that it has needed."""
    graphs = []

    def counting(graph, examples):
        made = torch._dynamo.lookup_backend(backend)(graph, examples)
        graphs.append(graph)  # not before, since the backend may have Dynamo start again to pin a float
        return made

    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=dynamic, backend=counting), graphs


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def check_with_gradients(function, use, sizes=SIZES):
    for size in sizes:
        x, i = inputs(*size)
        actual, expected = function(x.requires_grad_(), i), use(x, i)
        torch.testing.assert_close(actual, expected)
        assert actual.requires_grad == expected.requires_grad
        if expected.requires_grad:
            seed = torch.rand(expected.shape, generator=torch.Generator().manual_seed(0))
            gradients = [torch.autograd.grad(y, x, seed) for y in (actual, expected)]
            torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)  # sums of 1,500 terms in float32


@pytest.mark.parametrize("name", cases("unpool", "adaptive max", "ragged mean", "sizes", "blocks"))
def test_one_compiled_graph_gives_the_eager_bits(name):
    function, graphs = compiled(DYNAMIC[name])
    for size in SIZES:
        assert_equal(function(*inputs(*size)), DYNAMIC[name](*inputs(*size)))
    assert len(graphs) == 1


@pytest.mark.parametrize("name", cases("ceil", "ragged mean"))
def test_one_compiled_graph_trains(name):
    function, graphs = compiled(DYNAMIC[name])
    check_with_gradients(function, DYNAMIC[name])
    assert len(graphs) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["max", "mean", "unpool", "ragged max", "sizes", "packed"])
def test_inductor(name):
    function, graphs = compiled(DYNAMIC[name], "inductor")
    check_with_gradients(function, DYNAMIC[name])
    assert len(graphs) == 1


@pytest.mark.parametrize("strict", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", cases("mean", "ragged max"))
def test_an_exported_program_serves_every_size(name, strict):
    program = torch.export.export(
        Module(DYNAMIC[name]), inputs(*SIZES[0]), dynamic_shapes=SHAPES, strict=strict
    )
    assert not [node for node in program.graph.nodes if getattr(node.target, "namespace", "aten") != "aten"]
    check_with_gradients(program.module(), DYNAMIC[name], [*SIZES, (1, 9, 10, 1, 1)])


@pytest.mark.slow
@pytest.mark.parametrize("op", ["max", "min", "sum", "mean", "prod", "lp"])
@pytest.mark.parametrize("skipna", [False, True])
def test_exported_windows_of_any_size_treat_odd_values_alike(op, skipna):
    def use(x, _):
        return xops.adaptive_pool(x, op, (3, 1), skipna=skipna)

    shapes = ({2: Dim("height", min=4, max=100), 3: Dim("width", max=100)}, None)
    function = torch.export.export(Module(use), inputs(*SIZES[0]), dynamic_shapes=shapes).module()
    values = torch.tensor([-0.0, -1.0, -2.0, 1.0, torch.nan, torch.inf, -torch.inf])
    for height, width, kinds in itertools.product((4, 7, 100), (2, 5), (1, 3, 7)):
        x, i = inputs(4, height, width, 5, 6)
        x = values[(x * 1000).long() % kinds]
        torch.testing.assert_close(function(x, i), use(x, i), equal_nan=True)


def test_sizes_become_dynamic_by_themselves():
    function, graphs = compiled(DYNAMIC["max"], dynamic=None)
    for size in [*SIZES, (9, 40, 41, 2, 2)]:
        assert_equal(function(*inputs(*size)), DYNAMIC["max"](*inputs(*size)))
    assert len(graphs) == 2


@pytest.mark.parametrize("options", [{"padding": (0, 2), "ceil_mode": True}, {"padding": "same_lower"}])
def test_windows_and_strides_may_be_symbols(options):
    def use(x, window, stride):
        return xops.pool(x, "sum", window, axes=0, stride=stride, **options)

    function, graphs = compiled(use)
    for length, window, stride in itertools.product(range(21, 9, -1), (3, 4, 6), (2, 3, 5)):
        x = torch.arange(length)
        with described((length, window, stride)):
            assert_equal(function(x, window, stride), use(x, window, stride))
    assert len(graphs) == 1


def test_slices_of_any_length():
    parts = [slice(3, None), slice(-4, None), slice(1, -2, 2), slice(None, 5), slice(6, 1, -2), slice(-9, -3)]

    def use(x):
        return xops.broadcast(lambda x: [x[-2] + 1, *[x[part] + 1 for part in parts]], x)

    function, _ = compiled(use)
    for length in (20, 2, 5, 9, 10, 33):
        assert_equal(function(torch.arange(length)), use(torch.arange(length)))


def test_a_size_meets_a_narrow_integer():
    def use(x):
        return xops.broadcast(lambda x: array_namespace(x).where(x < x.shape[0], x, 0) ** 2, x)

    function, _ = compiled(use)
    for length in (20, 30, 300):
        x = torch.arange(length).to(torch.uint8) + 10
        assert_equal(function(x), use(x))


def test_a_fused_function_compares_with_symbols():
    def use(x, n, limit):
        return xops.broadcast(lambda x: (x == n, n != x, x.shape[0] < x, x >= limit, x == x.shape[0]), x)

    function, graphs = compiled(use)
    for length, n in ((6, 4), (10, 8)):
        assert_equal(function(torch.arange(length) * 2, n, 2.5), use(torch.arange(length) * 2, n, 2.5))
    assert len(graphs) == 1


def test_layouts_and_empty_arrays():
    def use(x):
        return xops.cast(xops.cast(xops.pool(x, "max", (2, 2)), INT8), "float32")

    function, _ = compiled(use)
    x, _ = inputs(*SIZES[0])
    for other in (x.contiguous(memory_format=torch.channels_last), x[:1, :, 2:4], x[:0]):
        assert_equal(function(other), use(other))
        assert function(other).is_contiguous() == use(other).is_contiguous()


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_errors_show_the_true_sizes(needs_gradient):
    function, _ = compiled(DYNAMIC["gather"])
    for size in SIZES[::2]:
        x, i = inputs(*size)
        function(x.requires_grad_(needs_gradient), i)
    with refused(IndexError, "axis of size 12"):
        function(x, i + 50)
    function, _ = compiled(lambda x: xops.pool(x, "max", (20, 2)))
    with refused(RuntimeError, "window 20", "axis of 12"):
        function(x)


def test_a_saved_program_checks_its_indices():
    file = io.BytesIO()
    program = torch.export.export(Module(DYNAMIC["gather"]), inputs(*SIZES[0]), dynamic_shapes=SHAPES)
    torch.export.save(program.run_decompositions(), file)
    function, (x, i) = torch.export.load(io.BytesIO(file.getvalue())).module(), inputs(*SIZES[3])
    assert_equal(function(x, i + 60), DYNAMIC["gather"](x, i + 60))
    with refused(RuntimeError, "an index is out of range"):
        function(x, i + 70)
