"""The emulator's own tests: it agrees with NVIDIA's layouts, and it catches planted faults."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests import builds

FAULTS = {
    "no-wait": ("emulated", "wrong result"),
    "no-barrier-before": ("emulated", "wrong result"),
    "no-barrier-after": ("emulated", "wrong result"),
    "uninitialised-shared": ("emulated", "wrong result"),
    "divergent-barrier": ("emulated", "deadlock"),
    "divergent-warp": ("emulated", "diverged"),
    "misaligned-copy": ("emulated", "misaligned"),
    "misaligned-matrix": ("emulated", "misaligned"),
    "too-much-shared": ("emulated", "invalid launch"),
    "past-shared": ("emulated_asan", "use-after-poison"),
    "past-global": ("emulated_asan", "heap-buffer-overflow"),
    "misaligned-vector": ("emulated_asan", "misaligned address"),
    "no-atomic": ("emulated_tsan", "data race"),
}
sanitized = pytest.mark.sanitizers


def run_faults(build, fault, order="0"):
    command = [*builds.launcher(build), builds.build(build) / "tests/emulator/faults", fault]
    environment = {**os.environ, **builds.SANITIZER_OPTIONS, "TOPOFAST_EMULATOR_ORDER": order}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("order", ["0", "1", "2"])
@pytest.mark.parametrize(
    "build",
    ["emulated", *(pytest.param(f"emulated_{s}", marks=sanitized) for s in ("asan", "tsan"))],
)
def test_a_sound_kernel_passes(build, order):
    result = run_faults(build, "none", order)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(name, marks=() if b == "emulated" else sanitized)
        for name, (b, _) in FAULTS.items()
    ],
)
def test_a_planted_fault_is_caught(fault):
    build, symptom = FAULTS[fault]
    result = run_faults(build, fault)
    assert result.returncode != 0
    assert symptom in result.stderr


@sanitized
@pytest.mark.parametrize("fault", ["no-barrier-before", "no-barrier-after"])
def test_tsan_sees_a_missing_barrier(fault):
    assert "data race" in run_faults("emulated_tsan", fault).stderr


def test_fragment_layouts_agree_with_cute(tmp_path):
    headers = builds.installed_file("nvidia-cutlass", "include/cute/layout.hpp").parents[1]
    nvcc = shutil.which("nvcc") or pytest.skip("CuTe's headers need a CUDA toolkit")
    source = Path(__file__).with_name("check_fragments.cpp")
    builds.run(nvcc, "-std=c++17", "-I", headers, source, "-o", tmp_path / "check")
    assert builds.run(tmp_path / "check") == "1472 checked, 0 wrong\n"
