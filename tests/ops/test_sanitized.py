"""The ops' own tests once more, on kernels built with sanitizers."""

import os
import subprocess
import sys

import pytest

from tests import builds

pytestmark = pytest.mark.sanitizers
# These spend their time in torch's compiler, or on sizes that show nothing more of the kernels.
SLOW = "not (opcheck or compiles or pyg or paper or python_threads or sanitized)"


@pytest.mark.parametrize(
    ("build", "order", "selection"),
    [
        ("cpu_asan", "0", "baseline or avx"),
        ("emulated_asan", "0", "emulated"),
        ("emulated_asan", "1", "emulated and (float64 or rays)"),
        ("emulated_tsan", "0", "emulated and (float64 or rays or half_precision_is)"),
        ("emulated_tsan", "3", "emulated and float64"),
    ],
)
def test_the_ops_under_sanitizers(build, order, selection):
    builds.build(build)
    runtime = "libtsan.so" if build.endswith("tsan") else "libasan.so"
    # Python itself is not sanitized, so the runtime must come first, and C++'s right after it.
    preloads = (
        builds.run("c++", f"-print-file-name={name}").strip() for name in (runtime, "libstdc++.so")
    )
    environment = {
        **os.environ,
        **builds.SANITIZER_OPTIONS,
        "LD_PRELOAD": " ".join(preloads),
        "TOPOFAST_EMULATOR_ORDER": order,
        # TSan cannot see into OpenMP's own synchronisation.
        "OMP_NUM_THREADS": "2" if build == "cpu_asan" else "1",
    }
    options = [
        "-qxs",
        "-p",
        "no:cacheprovider",
        "--build",
        build,
        "-k",
        f"({selection}) and {SLOW}",
    ]
    command = [*builds.launcher(build), sys.executable, "-m", "pytest", "tests/ops", *options]
    result = subprocess.run(
        command, env=environment, cwd=builds.ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[:6000]
