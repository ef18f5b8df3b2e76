"""Runs another platform's Python on this checkout, and sets it up first if need be.

python -m tools.platforms aarch64 -m pytest --backend=numpy-kernel tests/cast
python -m tools.platforms 3.13 examples/embedding_bag.py
"""

import argparse
import os
import platform
import shutil
import sys
from pathlib import Path

from tools.platforms import pythons
from tools.platforms.packages import ROOT, Lacking


def launcher_of(name: str, folder: Path) -> Path:
    """The launcher is written last, so a folder without one is left from an attempt that failed."""
    launcher = folder / "python"
    if not launcher.exists():
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            raise Lacking("Linux on x86-64. Here, `nox -s numpy` tests this machine's own platform")
        print(f"{name}: setting up in {folder}", file=sys.stderr, flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        pythons.RECIPES[name](folder).write(launcher)
    return launcher


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--within", type=Path, default=ROOT / "build/platforms", help="where it is kept")
    parser.add_argument("name", choices=pythons.RECIPES)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for that Python")
    options = parser.parse_args()
    try:
        launcher = launcher_of(options.name, options.within.resolve() / options.name)
    except Lacking as lack:
        sys.exit(f"{options.name} needs {lack}")
    os.execv(launcher, [launcher, *options.arguments])


main()
