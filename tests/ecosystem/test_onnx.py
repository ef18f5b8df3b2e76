"""A model exports to a few standard ONNX nodes for each op, and ONNX Runtime runs it on any batch."""

import collections
import os

import pytest

import xops

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning"
)

INT8 = xops.QType("int8", 0.125, 3)
PER_CHANNEL = xops.QType("uint8", [0.1, 0.2, 0.3], [100, 128, 3], axis=1)

# Each op with the most nodes that it may become, and one that must be among them.
OPS = {
    "max": (1, "MaxPool", lambda x, **_: xops.pool(x, "max", (3, 3), stride=2, padding=1)),
    "same": (2, "MaxPool", lambda x, **_: xops.pool(x, "max", (3, 3), stride=2, padding="same")),
    "min": (6, "MaxPool", lambda x, **_: xops.pool(x, "min", 2, axes=(1, 2))),
    "mean": (9, "AveragePool", lambda x, **_: xops.pool(x, "mean", (3, 3), stride=1, padding=1)),
    "sum": (8, "ReduceSum", lambda x, **_: xops.pool(x, "sum", (2, 2))),
    "global": (4, "ReduceSum", lambda x, **_: xops.adaptive_pool(x, "mean", (1, 1))),
    "adaptive": (11, "ReduceSum", lambda x, **_: xops.adaptive_pool(x, "mean", (3, 5))),
    "gather": (1, "Gather", lambda table, ids, **_: xops.gather(table, ids)),
    "elements": (1, "GatherElements", lambda rows, ids, **_: xops.gather_elements(rows, ids, axis=1)),
    "nd": (9, "GatherND", lambda table, pairs, **_: xops.gather_nd(table, pairs)),
    "bags": (5, "ReduceSum", lambda table, ids, **_: xops.gather_reduce(table, ids, "mean")),
    "max_bags": (2, "ReduceMax", lambda table, ids, **_: xops.gather_reduce(table, ids, "max")),
    "ragged": (
        45,
        "ScatterElements",
        lambda table, flat, offsets, **_: xops.gather_reduce(table, flat, "sum", offsets=offsets),
    ),
    "scatter": (20, "ScatterElements", lambda table, flat, **_: xops.scatter(table, flat, 0.5, "sum")),
    "segments": (
        90,
        "TopK",
        lambda table, flat, **_: xops.gather_reduce(
            table.repeat(1, 5), flat, "max", segments=flat % 5, size=6
        ),
    ),
    "quantize": (7, "Round", lambda x, **_: xops.cast(x, INT8).data),
    "round_trip": (10, "Round", lambda x, **_: xops.cast(xops.cast(x, PER_CHANNEL), "float32")),
}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(20, 8, generator=torch.Generator().manual_seed(0)))

    def forward(self, x, rows, ids, pairs, flat, offsets):
        given = {"x": x, "rows": rows, "ids": ids, "pairs": pairs, "flat": flat, "offsets": offsets}
        return [call(table=self.table, **given) for *_, call in OPS.values()]


def inputs(batch):
    generator = torch.Generator().manual_seed(batch)
    x, rows = (torch.randn(batch, *shape, generator=generator) for shape in ((3, 10, 14), (8,)))
    ids, pairs, flat = (
        torch.randint(-8, 8, shape, generator=generator)
        for shape in ((batch, 5), (batch, 2), (3 * batch + 2,))
    )
    offsets = torch.randint(0, len(flat) + 1, (batch,), generator=generator).sort().values
    x[0, 0], x[0, 1] = 0.1, 3e38  # whose means are exact and finite
    return {"x": x, "rows": rows, "ids": ids, "pairs": pairs, "flat": flat, "offsets": offsets}


@pytest.fixture(scope="module")
def exported():
    batch, entries = torch.export.Dim("batch"), torch.export.Dim("entries")
    shapes = {name: {0: entries if name == "flat" else batch} for name in inputs(4)}
    return torch.onnx.export(
        Model().eval(), kwargs=inputs(4), dynamic_shapes=shapes, output_names=list(OPS), verbose=False
    ).model_proto


def nodes_behind(graph, output):
    needed, found = {output}, collections.Counter()
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            found[node.op_type] += 1
    return found


def test_the_export(exported):
    assert not exported.functions and {node.domain for node in exported.graph.node} == {""}
    for name, (most, expected, _) in OPS.items():
        found = nodes_behind(exported.graph, name)
        assert found.total() <= most and expected in found, (name, found)

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)

    def run(given, names=tuple(OPS)):
        return dict(
            zip(names, map(torch.tensor, session.run(names, {k: x.numpy() for k, x in given.items()})))
        )

    for batch in (1, 2, 4, 33):
        with torch.no_grad():
            found, expected = run(inputs(batch)), dict(zip(OPS, Model()(**inputs(batch))))
        for name in OPS:
            adds = name in ("mean", "sum", "global", "adaptive", "bags", "ragged")
            torch.testing.assert_close(found[name], expected[name], rtol=1e-6 * adds, atol=2e-6 * adds)
        for name in ("mean", "global", "adaptive"):
            assert torch.equal(found[name][0, :2], expected[name][0, :2])

    refusals = onnxruntime.capi.onnxruntime_pybind11_state
    for name, wrong in (("ids", 20), ("ids", -21), ("pairs", 8), ("flat", 20), ("offsets", -1)):
        given = inputs(4)
        given[name].view(-1)[-1] = wrong
        with pytest.raises((refusals.InvalidArgument, refusals.Fail, refusals.RuntimeException)):
            run(given)
