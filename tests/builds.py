"""Builds of csrc that only tests need: the emulated CUDA kernels, and sanitized kernels."""

import importlib.metadata
import importlib.util
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pybind11
import pytest

ROOT = Path(__file__).parents[1]
EMULATOR = ("-DTOPOFAST_EMULATOR=ON", "-DTOPOFAST_CPU=OFF")
BUILDS = {
    "emulated": (*EMULATOR, "-DCMAKE_CXX_FLAGS=-O1"),
    "emulated_asan": (*EMULATOR, "-DCMAKE_CXX_FLAGS=-O1", "-DSANITIZE=address,undefined"),
    "emulated_tsan": (*EMULATOR, "-DCMAKE_CXX_FLAGS=-O1", "-DSANITIZE=thread"),
    "cpu_asan": ("-DCMAKE_CXX_FLAGS=-O1 -g1 -fsanitize=address",),
}


SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0",
    "TSAN_OPTIONS": "halt_on_error=1:die_after_fork=0:detect_deadlocks=0:report_mutex_bugs=0",
}


def launcher(name):
    """GCC's TSan cannot live with the address randomisation of recent Linux kernels."""
    return ["setarch", "-R"] if name.endswith("tsan") else []


def installed_file(package, ending):
    try:
        files = importlib.metadata.files(package)
    except importlib.metadata.PackageNotFoundError:
        pytest.skip(f"{package}, of the extra `dev`, is not installed")
    return next(Path(file.locate()) for file in files if str(file).endswith(ending))


def tool_environment():
    """With this environment's cmake and ninja on the PATH, and no sanitizer preloaded."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return {**os.environ, "PATH": path, "LD_PRELOAD": ""}


def run(*command):
    result = subprocess.run(command, env=tool_environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@cache
def build(name):
    """The folder of a build, brought up to date."""
    folder = ROOT / "build" / name
    settings = f"-DPython_EXECUTABLE={sys.executable}", f"-Dpybind11_DIR={pybind11.get_cmake_dir()}"
    module = f"-DTOPOFAST_MODULE={name}"
    run("cmake", "-S", ROOT, "-B", folder, "-GNinja", module, *settings, *BUILDS[name])
    run("cmake", "--build", folder, "--parallel", str(os.cpu_count()))
    return folder


@cache
def load(name):
    (path,) = build(name).glob(
        f"{name}.{sys.implementation.name}-{sys.version_info.major}{sys.version_info.minor}*"
    )
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
