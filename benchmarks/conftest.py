"""Each case checks its answer, then times every contender in this one run."""

import time
from collections import defaultdict

import pytest
import torch

import topofast
from benchmarks import machine, scenes
from topofast.ops import native

#: Seconds of timed rounds for each contender.
BUDGET = 1.0
_results = defaultdict(dict)


@pytest.fixture(params=["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def device(request):
    return torch.empty(0, device=request.param).device


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def learned(request):
    return scenes.learned_person(request.config.cache.mkdir("topofast"))


def _captured(function):
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        result = function()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        function()
    return lambda: (graph.replay(), result)[1]


@pytest.fixture
def race(benchmark, contender, device, monkeypatch):
    """Times a function as this test's contender.

    "native" runs the kernels, and "native avx2" forces that instruction set. Every other contender
    runs with the reference backend, and "CUDA graph" replays what it captures of that.
    """
    ours = contender.startswith("native")
    if contender.split()[-1] in ("avx2", "oneDNN") and device.type != "cpu":
        pytest.skip("only on a CPU")
    if contender == "CUDA graph" and device.type != "cuda":
        pytest.skip("only on a GPU")
    if contender == "native avx2":
        kernels = {k.name: k for k in native.MODULE.cpu}.get("avx2") or pytest.skip("no AVX2")
        monkeypatch.setitem(native.KERNELS, "cpu", kernels)

    def run(
        case,
        function,
        check,
        *,
        scale=1.0,
        flops=0,
        precision="float32",
        targets=None,
        limit=None,
        long=False,
    ):
        """`scale` is for a baseline that does a part of the job. `check` may return a note.

        `targets` are ratios to other contenders, and `limit` is in seconds. A `long` job runs once.
        """
        function = _captured(function) if contender == "CUDA graph" else function

        def finished():
            result = function()
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            return result

        benchmark.group, long = f"{device.type}: {case}", long and device.type == "cpu"
        if "compile" in contender:
            finished()
        start = time.perf_counter()
        first = (lambda: benchmark.pedantic(finished)) if long else finished
        result, memory = machine.with_peak_memory(first, device)
        once = time.perf_counter() - start
        note = check(result)
        del result
        if not long:
            if once < BUDGET:  # That call was cold, and its time says little.
                start = time.perf_counter()
                finished()
                once = time.perf_counter() - start
            rounds = 1 if once > 3 * BUDGET else min(max(int(BUDGET / once), 3), 2000)
            benchmark.pedantic(finished, rounds=rounds)
        if benchmark.stats:
            seconds = benchmark.stats.stats.median * scale
            peak = machine.cpu_peaks().get(precision) if flops and device.type == "cpu" else None
            benchmark.extra_info.update(
                contender=contender,
                note=note,
                limit=limit,
                seconds=seconds,
                scaled=scale != 1,
                megabytes=memory / 1e6,
                share_of_peak=flops / seconds / peak if peak else None,
                target=(targets or {}).get(contender) if device.type == "cpu" else None,
            )
            _results[benchmark.group][contender] = benchmark.extra_info
        return memory

    with topofast.backend("native" if ours else "reference"):
        yield run


def pytest_terminal_summary(terminalreporter):
    write = terminalreporter.write_line
    terminalreporter.section(f"native against each baseline, on {torch.get_num_threads()} threads")
    for case, contenders in _results.items():
        write(case, bold=True)
        ours = contenders.get("native")
        for name, row in contenders.items():
            line = f"  {name:22}{row['seconds'] * 1e3:14,.3f} ms{'*' if row['scaled'] else ' '}"
            line += f"{row['megabytes']:7.0f} MB"
            line += f"{row['share_of_peak']:6.0%} of peak" if row["share_of_peak"] else 14 * " "
            missed = row["seconds"] > (row["limit"] or float("inf"))
            line += f"  (limit {row['limit']:g} s)" if row["limit"] else ""
            if ours and not name.startswith("native"):
                ratio = row["seconds"] / ours["seconds"]
                missed = ratio < (row["target"] or 1)
                line += f"  native is {ratio:6.2f}x" + (
                    f" (target {row['target']}x)" if row["target"] else ""
                )
            write(
                line + "  MISSED" * missed + (f"  {row['note']}" if row["note"] else ""), red=missed
            )
    write("* timed on a part of the job, and scaled")
    for precision, rate in machine.cpu_peaks().items() if _results else ():
        write(f"measured CPU peak in {precision}: {rate / 1e9:.0f} GFLOP/s")
