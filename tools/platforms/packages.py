"""Debian's, conda-forge's and PyPI's packages, each fetched by its own client and unpacked in a folder."""

import getpass
import shutil
import subprocess
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
FOR_TESTS = ["pytest", "pytest-xdist", "pandas"]

_WHERE_TO_GET = {
    "apt-get": "which Debian has",
    "micromamba": "the client of conda-forge. Install it, and put it on the PATH",
}
_APT_CONFIG = """
APT::Architecture "{architecture}";
#clear APT::Architectures;
APT::Sandbox::User "{user}";
Debug::NoLocking "true";
Dir::Cache "{state}";
Dir::State "{state}";
Dir::State::status "{installed}";
#clear APT::Update;
"""


class Lacking(Exception):
    """What this machine cannot provide, as the end of a sentence that begins "It needs"."""


def run(purpose: str, program: str | Path, *arguments: str | Path) -> None:
    """Prints nothing unless it fails."""
    if not shutil.which(program):
        raise Lacking(f"{program}, {_WHERE_TO_GET.get(str(program), 'which is not on the PATH')}")
    command = [str(word) for word in (program, *arguments)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise Lacking(f"{purpose}, but this failed:\n{' '.join(command)}\n{done.stdout}{done.stderr}")


def from_debian(root: Path, architecture: str, *names: str) -> None:
    """Unpacks these, and whatever they need that this machine lacks. apt's own state is not written."""
    state, purpose = root.with_name(f"{root.name}.apt"), f"Debian's {', '.join(names)} for {architecture}"
    for folder in (root, state / "lists/partial", state / "archives/partial"):
        folder.mkdir(parents=True)
    installed = "/var/lib/dpkg/status" if architecture == "amd64" else "/dev/null"
    config = state / "apt.conf"
    config.write_text(
        _APT_CONFIG.format(
            architecture=architecture, user=getpass.getuser(), state=state, installed=installed
        )
    )
    apt = ("apt-get", "--config-file", config, "--yes")
    run(purpose, *apt, "update")
    run(purpose, *apt, "install", "--download-only", "--reinstall", "--no-install-recommends", *names)
    for package in (state / "archives").glob("*.deb"):
        run(purpose, "dpkg-deb", "--extract", package, root)
    shutil.rmtree(state)


def from_conda_forge(prefix: Path, platform: str, *specs: str) -> None:
    cache = prefix.with_name(f"{prefix.name}.mamba")
    places = ("--root-prefix", cache, "--prefix", prefix, "--platform", platform)
    channel = ("--override-channels", "--channel", "conda-forge")
    run(f"conda-forge's {', '.join(specs)}", "micromamba", "create", "--yes", *places, *channel, *specs)


def from_pypi(python: str | Path, *options: str | Path) -> None:
    """Has that Python's pip install what xops and its tests import. Bytecode is left to the first import."""
    wheels = ("--no-compile", "--only-binary=:all:", *DEPENDENCIES, *FOR_TESTS)
    run("wheels of the dependencies", python, "-m", "pip", "install", *wheels, *options)
