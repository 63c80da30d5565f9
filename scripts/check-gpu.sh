#!/usr/bin/env bash
# The GPU check: builds, tests, runs compute-sanitizer, uses every model, benchmarks and trains one
# fold, offline, with the Python packages and the nvcc that the machine has. Without a GPU it
# rehearses all it can on the CPU.
#
#   scripts/check-gpu.sh [FOLDER]    FOLDER has five folds; by default students are simulated
#
# Logs and tables go to $OUT, by default results/gpu. Every step runs, and any failure fails the check.
set -uo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
folds=${1:+$(cd "$1" && pwd)} || exit
mkdir -p "${OUT:=$root/results/gpu}" && out=$(cd "$OUT" && pwd)
work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT && cd "$work" || exit
export PYTHONPATH="$work/site" PYTEST_ADDOPTS="-p no:cacheprovider"
report=() status=0

step() { # name, seconds allowed, command
  local name=$1 limit=$2 started=$SECONDS result=ok
  shift 2
  timeout "$limit" "$@" >"$out/$name.log" 2>&1 || { result="FAILED ($?)" status=1; }
  echo "== $name" && tail -n 25 "$out/$name.log" | cut -c1-200
  report+=("$name: $result, $((SECONDS - started)) s")
}

device=$(python3 -c 'import torch; print("cuda" if torch.cuda.is_available() else "cpu")') || exit
KTFAST_CUDA_ARCHS=${KTFAST_CUDA_ARCHS:-local} step build 600 \
  python3 -m pip install --verbose --no-index --no-deps --no-build-isolation --target "$work/site" "$root"
if [ "$device" = cuda ]; then
  step cuda-built 60 python3 -c 'import sys, torch, ktfast._cpu as built; sys.exit(built.cuda_note or 0)'
  cases='(cuda or gpu or between_devices) and not inductor' jobs='target or pykt_step or test_attention.py'
else
  cases='matches_reference or test_tensor_cores or test_first_use or test_derivatives' jobs='target or pykt_step'
fi
step kernels 120 python3 -m ktfast info --check

# test_cuda_source.py has "cuda" in its name, but runs the emulator and needs no GPU.
ops=(python3 -m pytest -q "$root/tests/ops" "--ignore=$root/tests/ops/test_cuda_source.py")
step tests 400 "${ops[@]}" "$root/tests/models/test_contract.py" "$root/tests/usage/test_survival.py" -k "$cases"
if [ "$device" = cuda ] && command -v compute-sanitizer >/dev/null; then
  for tool in memcheck racecheck; do
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 step "$tool" 300 compute-sanitizer --tool "$tool" --error-exitcode 1 \
      --kernel-name kns=ktfast "${ops[@]}" -k 'matches_reference and cuda'
  done
else
  report+=("compute-sanitizer: not run; it needs a GPU and the tool on PATH")
fi
step calls 300 python3 "$root/scripts/check_calls.py" "$device"
# Until it has read bench/conftest.py, pytest would take a separate folder for a path to tests.
step bench 400 python3 -m pytest "$root/bench" -k "$jobs" "--out=$out" "--device=$device"
if [ -n "$folds" ]; then data=("$folds"/fold*); else
  python3 -m ktfast simulate --out simulated.csv --students 2000 --items 100 --skills 10 && data=(simulated.csv)
fi
step fold 300 python3 -m ktfast cv "${data[@]}" --model deep-irt-hn --set slots=50 --set dim=100 \
  --fold 1 --epochs 5 --device "$device"

printf '%s\n' "" "${report[@]}" "total: $SECONDS s$([ "$device" = cuda ] || echo '; PyTorch can use no GPU, so no CUDA kernel ran')" | tee "$out/summary.txt"
exit $status
