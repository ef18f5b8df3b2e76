"""Every workload, by family. Shapes are those of the cache size: a few megabytes."""

import random
from dataclasses import replace

from benchmarks import draws
from benchmarks.workload import Array, Workload

NHWC, NCHW = (1, 2), (2, 3)


def work(name, op, /, *operands, dims, **params):
    return Workload(name, op, operands, dims, params)


def index(shape, into):
    return Array(shape, "int64", draws.indices, into)


def pool(name, op, x, dims, axes, window, stride, padding=0, **params):
    geometry = {"axes": axes, "window": window, "stride": stride, "padding": padding}
    return work(name, "pool", x, dims=dims, op=op, **geometry, **params)


# fmt: off
def pools():
    nhwc, nchw, rgb = Array("N h w c"), Array("N c h w"), Array("1 H W 3", "uint8")
    stem = {"N": 2, "h": 112, "w": 112, "c": 64}
    block = {"N": 4, "h": 56, "w": 56, "c": 64}
    inception = {"N": 4, "h": 35, "w": 35, "c": 192}
    yolo = {"N": 4, "h": 20, "w": 20, "c": 512}
    head = {"N": 16, "h": 7, "w": 7, "c": 2048}
    frame = {"H": 1080, "W": 1920}
    volume = {"D": 64, "h": 128, "w": 128}
    signal = {"c": 16, "T": 65536}
    return [
        pool("max 3x3/2 NHWC", "max", nhwc, stem, NHWC, 3, 2),
        pool("max 3x3/2 NHWC uint8", "max", Array("N h w c", "uint8"), stem | {"N": 4}, NHWC, 3, 2),
        pool("max 3x3/2 NCHW padded", "max", nchw, stem, NCHW, 3, 2, 1),
        pool("max 3x3/2 channels-last padded", "max", nhwc, stem, NHWC, 3, 2, 1, channels_last=True),
        pool("max 2x2 NCHW batch 1", "max", Array("1 C h w"), {"C": 128, "h": 56, "w": 56}, NCHW, 2, 2),
        pool("max 2x2 RGB uint8", "max", rgb, frame, NHWC, 2, 2),
        pool("mean 4x4 RGB", "mean", Array("1 H W 3"), {"H": 480, "W": 640}, NHWC, 4, 4),
        pool("max 15x15/1 image", "max", Array("1 1 H W"), {"H": 512, "W": 512}, NCHW, 15, 1, 7),
        pool("mean 15x15/1 image", "mean", Array("1 1 H W"), {"H": 512, "W": 512}, NCHW, 15, 1, 7),
        pool("max 5x5/1 NCHW YOLO pyramid", "max", nchw, yolo, NCHW, 5, 1, 2),
        pool("max 13x13/1 NHWC YOLO pyramid", "max", nhwc, yolo | {"N": 1}, NHWC, 13, 1, 6),
        pool("mean 3x3/1 NHWC", "mean", nhwc, inception, NHWC, 3, 1, 1),
        pool("mean 2x2 NCHW", "mean", nchw, block, NCHW, 2, 2),
        pool("mean 2x2x2 volume", "mean", Array("1 1 D h w"), volume, (2, 3, 4), 2, 2),
        pool("max 3x3x3/2 volume", "max", Array("1 1 D h w"), volume, (2, 3, 4), 3, 2, 1),
        pool("max 4 signal", "max", Array("1 c T"), signal, (2,), 4, 4),
        pool("mean 33/1 signal", "mean", Array("1 c T"), signal | {"c": 4}, (2,), 33, 1, 16),
        work("global mean NCHW", "global_mean", nchw, dims=head, axes=NCHW),
        work("global mean NHWC", "global_mean", nhwc, dims=head, axes=NHWC),
        work("adaptive mean to 7x7 NCHW", "adaptive_mean", nchw, dims=block | {"h": 45, "w": 60}, size=7),
        work("argmax 2x2 NCHW", "argmax_pool", nchw, dims=block, window=2),
        work("unpool 2x2 NCHW", "unpool", nchw, Array("N c h w", "int64", draws.argmax_positions),
             dims=block | {"h": 28, "w": 28}, window=2),
    ]


def gathers():
    def rows(name, dims, width="c", dtype="float32"):
        table = Array(f"N {width}", dtype, read=f"M {width}")
        return work(name, "gather", table, index("M", "N"), dims=dims, axis=0)

    def quantized_bags(storage, table):
        return work(f"bags of 32, {storage} table", "quantized_bags", table, index("B 32", "N"),
                    dims=dlrm | {"c": 32}, storage=storage, scale=Array("N", draw=draws.scales))

    dlrm = {"N": 50_000, "c": 64, "B": 1024}
    table = Array("N c", read="B 32 c")
    return [
        rows("wide rows", {"N": 8192, "c": 768, "M": 1024}),
        rows("rows", {"N": 50_000, "c": 64, "M": 16_384}),
        rows("narrow rows", {"N": 200_000, "M": 200_000}, "4"),
        rows("palette of RGB uint8", {"N": 256, "M": 500_000}, "3", "uint8"),
        work("last axis", "gather", Array("N c"), index("m", "c"), dims={"N": 1024, "c": 1024, "m": 512},
             axis=1),
        work("middle axis", "gather", Array("N h c", read="N m c"), index("m", "h"),
             dims={"N": 64, "h": 512, "c": 32, "m": 256}, axis=1),
        work("flat", "gather", Array("N", read="M"), index("M", "N"), dims={"N": 10**6, "M": 500_000},
             axis=0),
        work("gather_elements, last axis", "gather_elements", Array("N c", read="N m"), index("N m", "c"),
             dims={"N": 1024, "c": 1024, "m": 256}, axis=1),
        work("gather_elements, first axis", "gather_elements", Array("n C", read="m C"), index("m C", "n"),
             dims={"n": 256, "C": 2048, "m": 128}, axis=0),
        work("gather_nd", "gather_nd", Array("H w c", read="M c"), index("M 2", "H w"),
             dims={"H": 256, "w": 256, "c": 16, "M": 50_000}),
        work("bags of 32, sum", "bags", table, index("B 32", "N"), dims=dlrm, op="sum"),
        work("bags of 32, max", "bags", table, index("B 32", "N"), dims=dlrm, op="max"),
        work("ragged bags, sum", "ragged_bags", table, index("B*32", "N"),
             Array("B", "int64", draws.bag_starts, "B*32"), dims=dlrm),
        quantized_bags("int8", Array("N c*2", "int8", read="B 32 c*2")),
        quantized_bags("int4", Array("N c", "uint8", read="B 32 c")),
    ]


def convert(source, target, **array):
    x = Array("N", source, **array)
    return work(f"{source} to {target}", "convert", x, dims={"N": 10**6}, dtype=target)


def casts():
    def rounded(*args, **kwargs):
        return replace(work(*args, **kwargs), slack=1)

    flat, matrix = {"N": 10**6}, {"N": 1024, "c": 1024}
    megengine = [
        convert("float32", "float16"),
        convert("float16", "float32"),
        rounded("requantize int8 to int8", "requantize", Array("N", "int8"), dims=flat,
                source_scale=0.5, storage="int8", scale=0.2, zero_point=0),
        rounded("requantize int32 to uint8", "requantize", Array("N", "int32"), dims=flat,
                source_scale=0.5, storage="uint8", scale=0.2, zero_point=3),
    ]
    return [
        *megengine,
        *(replace(w, name=f"{w.name}, short", dims={"N": 10**5}, cache_size_only=True) for w in megengine),
        convert("float32", "bfloat16"),
        convert("bfloat16", "float32"),
        convert("float32", "float8_e4m3fn"),
        convert("float8_e4m3fn", "float32"),
        convert("uint8", "float32"),
        rounded("quantize to int8", "quantize", Array("N"), dims=flat,
                storage="int8", scale=0.02, zero_point=0),
        rounded("quantize to int8 per row", "quantize_rows", Array("N c"), dims=matrix,
                scale=Array("N", draw=draws.scales)),
        rounded("quantize to int8 per block of 32", "quantize_blocks", Array("N k*32"),
                dims={"N": 1024, "k": 32}, scale=Array("N k", draw=draws.scales), block=32),
        work("dequantize int8", "dequantize", Array("N", "int8"), dims=flat, scale=0.02),
        work("calibrate per row", "calibrate_rows", Array("N c"), dims=matrix),
    ]


def fusions():
    def chain(*args, slack=0, **kwargs):
        return replace(work(*args, **kwargs), slack=slack, shows_memory=True)

    matrix, x = {"N": 1024, "c": 1024}, Array("N c")
    image = Array("1 H W 3", "uint8"), Array("3"), Array("3", draw=draws.scales)
    return [
        work("affine", "affine", x, Array("c"), Array("c"), dims=matrix),
        work("affine per row", "affine", x, Array("N 1"), Array("N 1"), dims={"N": 16_384, "c": 49}),
        work("RGB normalise", "normalise", *image, dims={"H": 720, "W": 1280}),
        work("tanh gate", "gate", x, x, dims=matrix),
        work("GELU", "biased_gelu", x, Array("c"), dims=matrix),
        work("sigmoid", "logistic", x, dims=matrix),
        work("erf", "error_function", x, dims=matrix),
        work("transposed input", "transposed_sum", Array("c N"), x, dims={"N": 1000, "c": 1000}),
        chain("chain: normalise, max pool, int8", "image_chain", *image, dims={"H": 1080, "W": 1920},
              slack=1),
        chain("chain: gather, dequantize, scale", "lookup_chain", Array("N c", "int8", read="M c"),
              index("M", "N"), Array("c"), dims={"N": 100_000, "c": 128, "M": 8192}),
    ]


def peeks():
    def batch(name, dtype):
        return work(name, "peek_batch", Array("M", dtype, draws.queries, "N"), dims=million | {"M": 500_000},
                    labels=Array("N", dtype, draws.labels, read="M"), values=Array("N 8", read="M 8"))

    def vespa(dimensions, addressed, dynamic):
        name = f"Vespa ({dimensions}) at {','.join(addressed)}, {'dynamic' if dynamic else 'verbatim'}"
        address = {d: (float if dynamic else int)("abcd".index(d) + 1) for d in addressed}
        values = Array("8 8 8 8" if "c" in dimensions else "64 64")
        case = work(name, "peek_address", dims={}, dimensions=dimensions, values=values, address=address)
        return replace(case, has_limit=False, cache_size_only=True)

    million, ids = {"N": 10**6}, Array("N", "int64", draws.labels)
    addresses = {
        "a[64],b[64]": ["ab", "a"],
        "a{},b{}": ["ab", "a"],
        "a{},b{},c[8],d[8]": ["abcd", "ab", "cd", "abc", "acd"],
    }
    return [
        batch("batch of integer labels", "int64"),
        batch("batch of string labels", "object"),
        replace(work("one cell", "peek_cell", dims=million, labels=ids, values=Array("N")), has_limit=False),
        replace(work("build, then one cell", "build", Array("N"), dims=million, labels=ids), has_limit=False),
        *(vespa(dimensions, addressed, dynamic)
          for dimensions in addresses for addressed in addresses[dimensions] for dynamic in (False, True)),
    ]
# fmt: on


FAMILIES = {"pool": pools, "gather": gathers, "cast": casts, "fuse": fusions, "peek": peeks}


def varied(workload: Workload, seed: int) -> Workload:
    """A pool or gather in a freshly drawn dtype, and a 2-D pool in either layout."""
    rng = random.Random(f"{seed} {workload.name}")
    if (
        workload.op not in ("pool", "gather", "gather_elements", "gather_nd")
        or "channels_last" in workload.params
    ):
        return workload
    x, *others = workload.operands
    params, notes = dict(workload.params), []
    if x.dtype == "float32":
        selects = params.get("op", "max") == "max"
        x = replace(x, dtype=rng.choice(["float32", "float64", "float16", "int8"][: 4 if selects else 2]))
        notes += [x.dtype] * (x.dtype != "float32")
    if params.get("axes") in (NHWC, NCHW) and rng.random() < 0.5:
        batch, *rest = x.shape.split()
        to_nchw = params["axes"] == NHWC
        x = replace(x, shape=" ".join([batch, *(rest[-1:] + rest[:-1] if to_nchw else rest[1:] + rest[:1])]))
        params["axes"] = NCHW if to_nchw else NHWC
        notes.append("NCHW" if to_nchw else "NHWC")
    name = f"{workload.name}, as {' '.join(notes)}" if notes else workload.name
    return replace(workload, name=name, operands=(x, *others), params=params)


def workloads(size: str = "cache", fresh: int | None = None) -> list[Workload]:
    return [
        replace((workload if fresh is None else varied(workload, fresh)).resized(size, fresh), family=family)
        for family, declare in FAMILIES.items()
        for workload in declare()
        if size == "cache" or not workload.cache_size_only
    ]


def named(names: tuple[str, ...], size: str) -> list[Workload]:
    by_name = {workload.name: workload for workload in workloads(size)}
    return [by_name[name] for name in names]
