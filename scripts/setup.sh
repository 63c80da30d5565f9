#!/usr/bin/env bash
# Sourced by the other scripts: makes .venv, and builds and installs this checkout into it.
# KTFAST_EXTRAS names extras, and KTFAST_TORCH replaces the PyTorch requirement.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/venv.sh
use_venv "$PWD/.venv"
# Modules are compiled as they are first used, which is quicker than pip compiling all of PyTorch.
unset PYTHONDONTWRITEBYTECODE

# Builds again only when the kernels, the requirements, the build options, the CUDA compilers, the
# driver or the GPUs have changed.
extras=${KTFAST_EXTRAS:-} architectures=${KTFAST_CUDA_ARCHS:-local}
stamp=".venv/built-$({
  cat pyproject.toml setup.py CMakeLists.txt build_support/*.py $(find csrc -type f | sort)
  echo "${KTFAST_TORCH:-} $architectures ${CUDA_HOME:-} ${CUDAHOSTCXX:-}"
  python -m build_support
} | cksum | tr ' ' -)-$extras"
if ! compgen -G "$stamp*" >/dev/null || ! compgen -G 'ktfast/_cpu.*' >/dev/null; then
  rm -f .venv/built-* ktfast/_cuda.*
  echo "Installing PyTorch and building ktfast in .venv" >&2
  pip install --quiet --no-compile "${KTFAST_TORCH:-torch==2.16.0}"
  KTFAST_CUDA_ARCHS=$architectures pip install --quiet --no-compile --editable ".${extras:+[$extras]}"
  # The tests and benchmarks compare against pyKT's models, which need none of its other packages.
  [ -z "$extras" ] || pip install --quiet --no-deps pykt-toolkit==0.0.38
  touch "$stamp"
fi
