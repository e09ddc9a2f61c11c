"""Measuring the machine: its peak arithmetic, and the memory that a call takes."""

import ctypes
import gc
import platform
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]


@cache
def cpu_peaks():
    """FLOP/s by precision, on all of torch's threads. Empty where it cannot be measured."""
    if platform.machine() != "x86_64":
        return {}
    with tempfile.TemporaryDirectory() as folder:
        flags = "-std=c++17", "-O2", "-march=native", "-ffp-contract=fast", "-fopenmp"
        sources = "-I", ROOT / "csrc", ROOT / "benchmarks/peak.cpp"
        subprocess.run(["c++", *flags, *sources, "-o", f"{folder}/peak"], check=True)
        # The best of several: a shared machine may lend only one core for a while.
        command, peaks = [f"{folder}/peak", str(torch.get_num_threads())], {}
        for _ in range(4):
            lines = subprocess.check_output(command, text=True).splitlines()
            for name, rate in map(str.split, lines):
                peaks[name] = max(peaks.get(name, 0), float(rate) * 1e9)
    return peaks


def _resident(key):
    return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def with_peak_memory(function, device):
    """The function's result, and the most that it added to the device's memory, in bytes."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        return function(), torch.cuda.max_memory_allocated(device) - before
    if platform.libc_ver()[0] != "glibc":
        return function(), float("nan")
    ctypes.CDLL(None).malloc_trim(0)  # Or memory freed earlier would be reused unseen.
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident("VmRSS")
    return function(), _resident("VmHWM") - before
