"""A recipe for each platform. It fills a folder, and says how to start the Python in it."""

import functools
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from tools.platforms.packages import ROOT, from_conda_forge, from_debian, from_pypi, run

SOURCES = (ROOT, ROOT / "backends")
ARM_CORE = "neoverse-n1"  # it has NEON and no SVE, like most Arm servers and laptops
WINDOWS_PYTHON = "3.12"


class Launcher(NamedTuple):
    command: list[str | Path]
    environment: dict[str, str | Path]

    def write(self, path: Path) -> None:
        settings = [f"{name}={value}" for name, value in self.environment.items()]
        path.write_text(f'#!/bin/sh\nexec env {shlex.join([*settings, *map(str, self.command)])} "$@"\n')
        path.chmod(0o755)


def aarch64(folder: Path) -> Launcher:
    """Debian's arm64 CPython under qemu-user."""
    qemu, root, site = folder / "qemu", folder / "root", folder / "site"
    from_debian(qemu, "amd64", "qemu-user-static")
    from_debian(root, "arm64", "python3-minimal", "libpython3-stdlib", "libstdc++6")
    python = (root / "usr/bin/python3").resolve()
    platforms = [f"--platform=manylinux{glibc}_aarch64" for glibc in ("_2_28", "_2_27", "2014")]
    version = python.name.removeprefix("python")
    from_pypi(sys.executable, "--target", site, "--python-version", version, *platforms)
    if version == "{}.{}".format(*sys.version_info):  # then this Python makes its bytecode, ten times as fast
        libraries = (site, root / "usr/lib" / python.name)
        run("bytecode", sys.executable, "-m", "compileall", "-q", "-x", "/(tests?|f2py|lexers)/", *libraries)
    # With the launcher as `sys.executable`, tests can start processes without the kernel's binfmt_misc.
    emulator = [qemu / "usr/bin/qemu-aarch64-static", "-cpu", ARM_CORE, "-L", root, "-0", folder / "python"]
    environment = {
        "PYTHONHOME": root / "usr",
        "PYTHONPATH": ":".join(map(str, [*SOURCES, site])),
        "OPENBLAS_CORETYPE": "ARMV8",  # in case it names an x86 core outside
    }
    return Launcher([*emulator, python], environment)


def windows(folder: Path) -> Launcher:
    """conda-forge's CPython for Windows under Debian's Wine."""
    python, usr = folder / "cpython", folder / "wine/usr"
    from_conda_forge(python, "win-64", f"python={WINDOWS_PYTHON}")
    (python / "DLLs/_wmi.pyd").unlink()  # it calls a function that Wine lacks, and `platform` does without it
    wheels = ("--target", python / "Lib/site-packages", "--python-version", WINDOWS_PYTHON)
    from_pypi(sys.executable, *wheels, "--platform=win_amd64", "colorama", "tzdata")  # pip omits these here

    from_debian(usr.parent, "amd64", "wine64", "libwine", "libz-mingw-w64")
    programs, libraries = usr / "lib/wine", usr / "lib/x86_64-linux-gnu"
    # What installing the packages would do, and a way round the absolute path in Debian's script.
    shutil.copy(usr / "x86_64-w64-mingw32/lib/zlib1.dll", libraries / "wine/x86_64-windows")
    shutil.copy(programs / "wineserver64", programs / "wineserver")
    environment = {
        "LD_LIBRARY_PATH": libraries,
        "WINEPREFIX": folder / "prefix",
        "WINELOADER": programs / "wine64",
        "WINEDEBUG": "-all",
        # No downloads, menus or dialogs, and Microsoft's own C library rather than Wine's.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=;ucrtbase=n,b",
        "WINEPATH": f"Z:{python}/Library/bin",
        "PYTHONPATH": ";".join(f"Z:{path}" for path in SOURCES),
    }
    # Under Wine, Python fails to start if a standard stream is a file.
    piped = ["bash", "-o", "pipefail", "-c", '"$@" </dev/null 2>&1 | cat', "wine"]
    return Launcher([*piped, programs / "wine64", python / "python.exe"], environment)


def cpython(spec: str, folder: Path) -> Launcher:
    """conda-forge's CPython for this machine."""
    python = folder / "cpython/bin/python"
    from_conda_forge(folder / "cpython", "linux-64", spec, "pip")
    from_pypi(python)
    return Launcher([python], {"PYTHONPATH": ":".join(map(str, SOURCES))})


_CPYTHONS = {
    "newest": "python",
    "free-threaded": "python=*=*t",
    **{f"3.{minor}": f"python=3.{minor}" for minor in range(11, 16)},
    **{f"3.{minor}t": f"python=3.{minor}=*t" for minor in range(14, 16)},
}
RECIPES = {
    "aarch64": aarch64,
    "windows": windows,
    **{name: functools.partial(cpython, spec) for name, spec in _CPYTHONS.items()},
}
