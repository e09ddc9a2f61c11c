import os
from pathlib import Path

import pytest
import torch

import topofast
from tests import builds
from topofast.ops import native

INSTRUCTION_SETS = ("baseline", "avx2", "avx512", "avx512_bf16")
KERNELS = (*INSTRUCTION_SETS, "emulated", "cuda")


def pytest_addoption(parser):
    parser.addoption("--build", help="take the kernels from this build of tests/builds.py")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def select(request, monkeypatch):
    name, build = request.param, request.config.getoption("--build")
    if name == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("no GPU")
    elif name == "emulated":
        # The emulated kernels take CPU tensors, through the very wrappers that a GPU's do.
        monkeypatch.setitem(native.KERNELS, "cpu", builds.load(build or "emulated").cuda)
    elif name != "reference":
        assert native.MODULE, native.obstacle(torch.device("cpu"))
        runnable = {k.name: k for k in (builds.load(build) if build else native.MODULE).cpu}
        if name not in runnable:
            pytest.skip(f"this processor lacks {name}")
        monkeypatch.setitem(native.KERNELS, "cpu", runnable[name])
    with topofast.backend("reference" if name == "reference" else "native"):
        yield torch.device("cuda", 0) if name == "cuda" else torch.device("cpu")


@pytest.fixture(params=KERNELS)
def kernels(request, monkeypatch):
    """Runs a test on each set of kernels. Its value is the device for the tensors."""
    yield from select(request, monkeypatch)


@pytest.fixture(params=("reference", *KERNELS))
def device(request, monkeypatch):
    """The same as `kernels`, and on the reference too."""
    yield from select(request, monkeypatch)


@pytest.fixture(scope="session")
def data():
    if "TOPOFAST_DATA" not in os.environ:
        pytest.skip("TOPOFAST_DATA is not set")
    return Path(os.environ["TOPOFAST_DATA"])


@pytest.fixture(scope="session")
def body():
    return topofast.Body.load()
