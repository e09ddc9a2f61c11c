"""What nvcc made of the kernels. These need no GPU."""

import os
import re

import pytest

from tests import builds
from topofast.ops import native

ARCHITECTURES = ["80", "86", "89", "90"]


@pytest.fixture(scope="module")
def dump():
    if "cuda" not in native.KERNELS:
        assert os.environ.get("TOPOFAST_CUDA") != "1"
        pytest.skip("built without CUDA")
    tool = builds.installed_file("nvidia-cuda-cuobjdump", "bin/cuobjdump")
    return lambda *options: builds.run(tool, *options, native.MODULE.__file__)


def test_every_architecture_is_there_and_ptx_for_later_ones(dump):
    assert sorted(set(re.findall(r"sm_(\d+)\.cubin", dump("--list-elf")))) == ARCHITECTURES
    assert "sm_90.ptx" in dump("--list-ptx")


def test_no_kernel_spills(dump):
    usage = re.findall(r"STACK:(\d+) SHARED:\d+ LOCAL:(\d+)", dump("--dump-resource-usage"))
    assert len(usage) > 100
    assert set(usage) == {("0", "0")}


@pytest.mark.parametrize("architecture", ["80", "90"])
def test_products_run_on_tensor_cores_with_wide_and_asynchronous_loads(dump, architecture):
    functions = dump("--dump-sass", "-arch", f"sm_{architecture}").split("Function : ")[1:]
    seen = set()
    for code in functions:
        name = code.partition("\n")[0]
        if kernel := re.search(r"(forward|backward|cheb)_kernel", name):
            seen.add(kernel[1])
            operands = (
                "16816.F32.BF16"
                if "BFloat16" in name
                else "16816.F32"
                if "Float16" in name
                else "1688.F32.TF32"
            )
            assert f"HMMA.{operands} " in code, name
            assert "LDG.E.128" in code, name
            assert "LDGSTS" in code or kernel[1] == "forward", name
    assert seen == {"forward", "backward", "cheb"}


def test_the_module_links_neither_torch_nor_a_cuda_library():
    needed = re.findall(r"NEEDED.*\[(.*)\]", builds.run("readelf", "-d", native.MODULE.__file__))
    assert needed
    assert not [name for name in needed if re.search("torch|c10|cud|cublas|cusparse|nvrtc", name)]
