"""Drives CMake and ninja. CMakeLists.txt lists the sources and flags; pyproject.toml has the rest.

TOPOFAST_CUDA=1 demands the CUDA kernels and TOPOFAST_CUDA=0 leaves them out. Otherwise they are
built whenever nvcc is found, GPU or not. CMAKE_ARGS is passed on to CMake.
"""

import os
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent


def find_nvcc() -> str | None:
    """CMake ignores CUDA_HOME, and would quietly build for the CPU alone."""
    wanted = os.environ.get("TOPOFAST_CUDA")
    if wanted == "0":
        return None
    homes = [os.environ[name] for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ]
    places = [os.environ.get("CUDACXX", ""), *(f"{home}/bin/nvcc" for home in homes)]
    places += ["nvcc", "/usr/local/cuda/bin/nvcc"]
    nvcc = next(filter(None, map(shutil.which, places)), None)
    if wanted == "1" and nvcc is None:
        sys.exit("TOPOFAST_CUDA=1, but nvcc is neither in CUDA_HOME nor on the PATH")
    return nvcc


class CMakeBuild(build_ext):
    def build_extension(self, extension: Extension) -> None:
        nvcc = find_nvcc()
        settings = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": Path(self.get_ext_fullpath(extension.name))
            .resolve()
            .parent,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
            "TOPOFAST_SOURCE_DIGEST": runpy.run_path(str(ROOT / "topofast/_sources.py"))[
                "source_digest"
            ](),
            **({"TOPOFAST_CUDA": "ON", "CMAKE_CUDA_COMPILER": nvcc} if nvcc else {}),
        }
        options = [f"-D{name}={value}" for name, value in settings.items()]
        options += shlex.split(os.environ.get("CMAKE_ARGS", ""))
        # A kept cache would point into the build environment of the last install, now deleted.
        with tempfile.TemporaryDirectory() as build:
            subprocess.run(["cmake", "-S", ROOT, "-B", build, "-GNinja", *options], check=True)
            subprocess.run(["cmake", "--build", build], check=True)


# The module lies beside the package, not in it, so that Python started in a checkout finds it too.
setup(ext_modules=[Extension("_topofast", sources=[])], cmdclass={"build_ext": CMakeBuild})
