"""Times xops beside its peers and the copy limit, and prints Markdown. Exits with 1 if xops failed a row."""

import argparse
import signal
import sys
from importlib import import_module
from pathlib import Path

from benchmarks import casts, catalog, conditions, harness, latency, portable, report, targets
from benchmarks.jobs import catalog as job_catalog
from benchmarks.jobs import report as job_report
from benchmarks.jobs import worker as job_worker
from benchmarks.models import harness as models
from benchmarks.page import command as page
from benchmarks.page.suites import SEED, SUITES
from benchmarks.peers import OURS, PEERS
from benchmarks.streams import harness as stream_harness
from benchmarks.streams import report as stream_report
from benchmarks.streams.catalog import STREAMS
from benchmarks.workload import SIZES, Workload

COMMANDS = {
    "compare": "(the default) each single op beside the peers",
    "page": "everything that docs/performance.md reports, which takes 15 minutes",
    "streams": "serving jobs whose sizes never repeat",
    "jobs": "imaging, time series, scatters, tables and quantizing, beside those fields' libraries",
    "models": "the fused functions of a transformer, beside eager torch and torch.compile",
    "training": "pools and bags, forwards and backwards",
    "latency": "the import, first calls and tiny calls",
    "casts": "every pair of dtypes against the copy limit",
    "conditions": "pauses, busy or fewer cores, and AVX2",
    "portable": "that route beside each library's own spelling",
    "targets": "the GPU's, with --device cuda",
}
ONLY_ON_CPU = ("page", "streams", "jobs", "models", "training", "portable")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    described = "; ".join(f"{name}: {text}" for name, text in COMMANDS.items())
    add("command", nargs="?", choices=COMMANDS, default="compare", help=described)
    add("--device", choices=PEERS, default="cpu")
    add = parser.add_argument_group(
        "compare, casts, portable, models, jobs and streams; page takes --fresh"
    ).add_argument
    add("-k", default="", metavar="TEXT", help="only the workloads whose name holds this")
    add(
        "--fresh",
        type=int,
        metavar="SEED",
        help="draw new, odd shapes, and dtypes and layouts; for streams, new requests",
    )
    add = parser.add_argument_group("compare, casts and portable").add_argument
    add("--size", choices=SIZES, default="cache", help="of the inputs: 8 a side, a few MB (default), 256 MB")
    add = parser.add_argument_group("compare and portable").add_argument
    add("--family", nargs="+", choices=catalog.FAMILIES, default=list(catalog.FAMILIES))
    add("--peers", nargs="+", metavar="PEER", help=f"time only these, out of {' '.join(PEERS['cpu'])}")
    add = parser.add_argument_group("compare").add_argument
    add("--every-peer", action="store_true", help="also print each peer's times")
    add("--save", type=Path, metavar="FILE.json", help="add the figures to this file")
    add(
        "--against",
        type=Path,
        metavar="FILE.json",
        help="time only xops, and take the peers' figures from here",
    )
    add = parser.add_argument_group("page").add_argument
    add("--suites", nargs="*", choices=SUITES, default=list(SUITES), help="the others keep their figures")
    add("--into", type=Path, default=page.ROOT / "build/bench", help="docs, to update the manual")
    args = parser.parse_args()
    if unknown := set(args.peers or ()) - set(PEERS[args.device]):
        parser.error(f"unknown peer {min(unknown)!r}; choose from {' '.join(PEERS[args.device])}")
    if args.command == "targets" and args.device != "cuda":
        parser.error("targets needs --device cuda")
    if args.command in ONLY_ON_CPU and args.device != "cpu":
        parser.error(f"{args.command} runs only on the CPU")
    if args.command == "portable" and set(args.peers or ()) - set(portable.OURS):
        parser.error(f"the peers of portable are {' '.join(portable.OURS)}")
    if args.against and not args.against.is_file():
        parser.error(f"--against: no file {args.against}")
    return args


def matching(workloads: list, text: str) -> list:
    return [w for w in workloads if text.lower() in w.name.lower()] or sys.exit(
        f"no workload matches {text!r}"
    )


def chosen_workloads(args: argparse.Namespace) -> list[Workload]:
    return matching([w for w in catalog.workloads(args.size, args.fresh) if w.family in args.family], args.k)


def compare(args: argparse.Namespace) -> tuple[str, list[harness.Row]]:
    chosen = chosen_workloads(args)
    names = args.peers or (OURS if args.against else PEERS[args.device])
    saved = report.load(args.against) if args.against else {}
    if args.against and (missing := [w.name for w in chosen if (w.name, w.shapes) not in saved]):
        print(f"{args.against} has no figures at these shapes for: {'; '.join(missing)}", file=sys.stderr)
    rows = list(harness.measure(chosen, names, args.device))
    for row in rows:
        if (row.name, row.shapes) in saved:
            report.borrow(row, saved[row.name, row.shapes], timed=names)
    if args.save:
        args.save.parent.mkdir(parents=True, exist_ok=True)
        report.save(rows, args.save)
    text = report.markdown(rows, args.every_peer)
    return text.replace("NumPy", "CuPy") if args.device == "cuda" else text, rows


def jobs(args: argparse.Namespace) -> tuple[str, list[harness.Row]]:
    rows = job_worker.measure(matching(job_catalog.workloads(args.fresh), args.k))
    return job_report.markdown(rows), rows


def streams(args: argparse.Namespace) -> tuple[str, list[harness.Row]]:
    titles = [title for title in STREAMS if args.k.lower() in title.lower()]
    rows = stream_harness.measure(titles or sys.exit(f"no stream matches {args.k!r}"), args.fresh or 0)
    return stream_report.markdown(rows), rows


def main() -> int:
    args = arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the stopped workers are ended too
    if args.command == "page":
        text, rows = page.measure(args.suites, SEED if args.fresh is None else args.fresh, args.into)
    elif args.command == "training":
        text, rows = import_module("benchmarks.training").measure()  # which imports torch
    elif args.command == "latency":
        text, rows = latency.measure(args.device)
    elif args.command == "conditions":
        text, rows = conditions.measure()
    elif args.command == "portable":
        workloads = [w for w in chosen_workloads(args) if w.family != "peek"]  # no library has one
        text, rows = portable.measure(workloads, args.peers or list(portable.OURS))
    elif args.command == "models":
        text, rows = models.measure(matching(models.cases(args.fresh or 0), args.k))
    elif args.command == "jobs":
        text, rows = jobs(args)
    elif args.command == "streams":
        text, rows = streams(args)
    elif args.command == "targets":
        text, rows = targets.measure(args.device)
    elif args.command == "casts":
        text, rows = casts.measure(matching(casts.workloads(args.size, args.fresh), args.k), args.device)
    else:
        text, rows = compare(args)
    print(text, report.failure_list(rows), sep="\n\n")
    return any(name.startswith("xops") for row in rows for name in row.failures)


if __name__ == "__main__":
    sys.exit(main())
