"""Builds of csrc that only tests need: the emulated CUDA kernels, and sanitized kernels."""

import importlib.util
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pybind11

ROOT = Path(__file__).parents[1]
EMULATOR = ("-DTOPOFAST_EMULATOR=ON", "-DTOPOFAST_CPU=OFF")
BUILDS = {
    "emulated": (*EMULATOR, "-DCMAKE_CXX_FLAGS=-O1"),
    "emulated_asan": (*EMULATOR, "-DCMAKE_CXX_FLAGS=-O1", "-DSANITIZE=address,undefined"),
    "emulated_tsan": (*EMULATOR, "-DCMAKE_CXX_FLAGS=-O1", "-DSANITIZE=thread"),
    "cpu_asan": ("-DCMAKE_CXX_FLAGS=-O1 -g1 -fsanitize=address",),
}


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
