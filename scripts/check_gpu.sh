#!/usr/bin/env bash
# On a machine with a GPU: builds with no network, then runs the GPU tests, compute-sanitizer and
# the benchmarks. Logs go to the folder given, by default build/gpu.
#
# It needs nvcc, cmake, ninja, and a Python with torch. Whatever else is missing comes from wheels/,
# which `scripts/check_gpu.sh --fetch PYTHON_VERSION` fills beforehand, on a machine with a network.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "${1:-}" = --fetch ]; then
  # Only what the ops, their tests and their benchmarks import, beside torch, numpy and scipy.
  exec python3 -m pip download --quiet --dest wheels --only-binary :all: --python-version "$2" --no-deps \
    setuptools pybind11 ninja pytest pluggy iniconfig packaging pygments pytest-benchmark py-cpuinfo2 \
    trimesh smplx libigl embreex roma pillow
fi

out=$(realpath -m "${1:-build/gpu}")
site=$PWD/build/gpu-site
mkdir -p "$out"
export PYTHONPATH=$site${PYTHONPATH:+:$PYTHONPATH} PATH=$site/bin:$PATH
install() { python3 -m pip install --quiet --no-index --no-deps --upgrade --target "$site" "$@"; }
if [ -d wheels ]; then install wheels/*.whl; fi
if python3 -c 'import torch; exit(not torch.cuda.is_available())'; then
  CUDAARCHS=$(python3 -c 'import torch; print("%d%d" % torch.cuda.get_device_capability())')
  export CUDAARCHS
else
  echo "torch sees no GPU: the build will be checked, and every GPU test skipped" >&2
fi
TOPOFAST_CUDA=1 install --no-build-isolation .

failed=()
step() {
  local name=$1
  shift
  "$@" 2>&1 | tee "$out/$name.log" | tail -n "${lines:-4}" || failed+=("$name")
}
step tests python3 -m pytest -q tests/ops tests/register -k "(cuda or second_gpu) and not pyg"
for tool in memcheck racecheck synccheck initcheck; do
  # Without torch's cache each tensor is an allocation of its own, so that overruns show.
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 step "$tool" \
    compute-sanitizer --tool "$tool" --error-exitcode 1 \
    python3 -m pytest -q tests/ops -k "cuda and (float64 or rays or half_precision_is or wild)"
done
lines=300 step benchmarks python3 -m pytest -q benchmarks --ignore benchmarks/test_pipelines.py -k cuda --benchmark-quiet --benchmark-json "$out/benchmarks.json"

if ((${#failed[@]})); then
  echo "failed: ${failed[*]}; see $out" >&2
  exit 1
fi
