"""`nox` lints, then tests every CPU row. Arguments after `--` go to pytest, the benchmarks or the demo."""

import nox

nox.options.sessions = ["lint", "tests", "cuda-host"]
nox.options.default_venv_backend = "venv"

PYTEST = ("pytest", "pytest-xdist", "pandas")
FILTERS = ("scipy", "scikit-image")  # which pools are checked against
STRICT = "array-api-strict"
TORCH = "torch==2.13.0"
ONNX = ("onnx", "onnxscript", "onnxruntime")
WEIGHTS = ("safetensors", "gguf")  # which saved quantized arrays are checked against
INPUTS = ("xarray", "cftime", "h5py", "polars", "pyarrow")
DASK = ("dask[array,distributed]", "zarr")
EMULATED_FRACTIONS = {"aarch64": 0.01, "windows": 0.06}


def run_rows(session, backends, *packages, project=".", options=()):
    """Names each backend, so that one which cannot load fails the run instead of skipping."""
    session.install("-e", project, *PYTEST, *packages)
    rows = (f"--backend={name}" for name in backends)
    session.run("pytest", "-n", "auto", "--dist=worksteal", *rows, *options, *session.posargs)


def run_on_platform(session, name, *options):
    """That Python is kept in the session's environment, so `nox -r` sets it up only once."""
    python = ("python", "-m", "tools.platforms", "--within", session.virtualenv.location, name)
    session.run(*python, "-m", "pytest", "--backend=numpy-kernel", *options, *session.posargs)


@nox.session
def tests(session):
    """Test every CPU row in one environment. Of JAX and Dask, which are slow, it takes a sample."""
    backends = ["numpy", STRICT, "torch", "jax", "dask"]
    packages = STRICT, TORCH, *ONNX, *FILTERS, "jax", *DASK, *INPUTS, *WEIGHTS
    run_rows(session, backends, *packages, options=["--sample=0.01"])


@nox.session
def numpy(session):
    """Test NumPy, with no optional array library installed."""
    run_rows(session, ["numpy"])


@nox.session
def strict(session):
    """Test the portable route on array-api-strict."""
    run_rows(session, [STRICT], STRICT)


@nox.session
def torch(session):
    """Test torch on the CPU."""
    run_rows(session, ["torch"], TORCH, *ONNX)


@nox.session
def jax(session):
    """Test JAX."""
    run_rows(session, ["jax"], "jax")


@nox.session
def dask(session):
    """Test Dask, on a local cluster too."""
    run_rows(session, ["dask"], *DASK)


@nox.session
def oldest(session):
    """Test NumPy with the oldest version of each dependency that pyproject.toml allows."""
    allowed = nox.project.load_toml("pyproject.toml")["project"]["dependencies"]
    run_rows(session, ["numpy"], *(wanted.split(",")[0].replace(">=", "==") for wanted in allowed))


@nox.session
def aarch64(session):
    """Test NumPy's kernels on Arm, under QEMU. It needs Debian."""
    run_on_platform(session, "aarch64", "-n", "auto", "--rows-only")


@nox.session
def windows(session):
    """Test NumPy's kernels on Windows, under Wine. It needs Debian and micromamba."""
    run_on_platform(session, "windows", "-n", "auto")


@nox.session
@nox.parametrize("name", [nox.param(name, id=name) for name in EMULATED_FRACTIONS])
def emulated(session, name):
    """Run the sample of `aarch64` and `windows` that CI has time for."""
    run_on_platform(session, name, f"--fraction={EMULATED_FRACTIONS[name]}", "--rows-only")


@nox.session
def newest(session):
    """Test NumPy's kernels on the newest CPython. It needs micromamba."""
    run_on_platform(session, "newest", "-n", "auto")


@nox.session(name="free-threaded")
def free_threaded(session):
    """Test NumPy's kernels on the newest CPython that has no GIL. It needs micromamba."""
    run_on_platform(session, "free-threaded", "-n", "auto")


def run_only_rows(session, *options):
    """`python -m` puts the checkout on the path, where the plugins are."""
    session.run(
        "python", "-m", "pytest", "-n", "auto", "--dist=worksteal", "--rows-only", *options, *session.posargs
    )


def run_on_ptx_runner(session, *packages, host=(), cupy=()):
    """`host` and `cupy` are pytest's options for those rows."""
    toolkit = (f"nvidia-cuda-{part}-cu12" for part in ("nvcc", "nvrtc", "runtime"))
    # tests/cuda/emulated_cupy.py depends on how this version calls CUDA.
    session.install("-e", ".", "cupy-cuda12x==14.3.*", *toolkit, "pytest", "pytest-xdist", *packages)
    run_only_rows(session, "--backend=cuda-host", *host)
    run_only_rows(session, "-p", "tests.cuda.emulated_cupy", "--backend=cupy", *cupy)


@nox.session(name="cuda-host")
def cuda_host(session):
    """Run the sample of `cuda-whole` that CI has time for."""
    run_on_ptx_runner(session, host=["--sample=0.3"], cupy=["--fraction=0.035"])


@nox.session(name="cuda-whole")
def cuda_whole(session):
    """Test the CUDA kernels, and CuPy on both routes, with no GPU. It needs Linux and a C compiler."""
    run_on_ptx_runner(session, "pandas", TORCH, *FILTERS)
    run_only_rows(session, "-p", "tests.cuda.simulated_torch", "--backend=torch-cuda-kernel")


@nox.session(name="torch-cuda")
def torch_cuda(session):
    """Test torch on an NVIDIA GPU."""
    run_rows(session, ["torch-cuda"], project=".[torch]")


@nox.session
def cupy(session):
    """Test CuPy on an NVIDIA GPU with CUDA 12."""
    run_rows(session, ["cupy"], "cupy-cuda12x[ctk]")  # CuPy's own functions need the toolkit


@nox.session
def soak(session):
    """Run the seeded tests with ever new seeds: `nox -s soak -- --minutes 20 --seed 1`."""
    session.install("-e", ".", *PYTEST, TORCH)
    session.run("python", "-m", "tests.safety.soak", "--backend=numpy", "--backend=torch", *session.posargs)


@nox.session
def numba(session):
    """Test NumPy beside Numba, on the oldest supported dependencies. This Numba pins llvmlite 0.45."""
    oldest = ("numpy==2.1.*", "ml_dtypes==0.5.0", "array-api-compat==1.12")
    run_rows(session, ["numpy"], "numba==0.62.1", *oldest)


@nox.session
def lint(session):
    """Check style, formatting, types and the direction of imports."""
    session.install("-e", ".", "ruff", "mypy", "import-linter")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")


@nox.session
def bench(session):
    """Time xops beside its peers. With no arguments, measure the manual's figures again."""
    session.install("-e", ".", "-r", "benchmarks/requirements.txt")
    session.install("--no-deps", "openvino")  # its dependencies include a telemetry client
    session.run("python", "-m", "benchmarks", *(session.posargs or ["page"]))


@nox.session
def cliffs(session):
    """Time random calls of every function, and list the slow ones."""
    session.install("-e", ".", TORCH)
    session.run("python", "-m", "benchmarks.cliffs", *session.posargs)


@nox.session
def docs(session):
    """Build the manual as a site, in build/site."""
    session.install("-e", ".", "sphinx", "myst-parser", "furo")
    session.run("sphinx-build", "--fail-on-warning", "--quiet", "docs", "build/site")


@nox.session
def demo(session):
    """Turn a photograph into a network's input, with xops and with NumPy and SciPy."""
    session.install("-e", ".", "scikit-image", "matplotlib")
    session.run("python", "examples/demo.py", *session.posargs)
