#!/usr/bin/env bash
# Sourced by the other scripts: makes .venv, and builds and installs this checkout into it.
# KTFAST_EXTRAS names extras, and KTFAST_TORCH replaces the PyTorch requirement.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
export PATH="$PWD/.venv/bin:$PATH"

# Builds again only when the kernels, the requirements or the build options have changed.
extras=${KTFAST_EXTRAS:-}
stamp=".venv/built-$({
  cat pyproject.toml setup.py CMakeLists.txt $(find csrc -type f | sort)
  echo "${KTFAST_TORCH:-} ${KTFAST_CUDA_ARCHS:-} $(command -v nvcc)"
} | cksum | tr ' ' -)-$extras"
if ! compgen -G "$stamp*" >/dev/null || ! compgen -G 'ktfast/_cpu.*' >/dev/null; then
  rm -f .venv/built-* ktfast/_cuda.*
  echo "Installing PyTorch and building ktfast in .venv" >&2
  pip install --quiet "${KTFAST_TORCH:-torch==2.13.0}"
  pip install --quiet --editable ".${extras:+[$extras]}"
  # The tests and benchmarks compare against pyKT's models, which need none of its other packages.
  [ -z "$extras" ] || pip install --quiet --no-deps pykt-toolkit==0.0.38
  touch "$stamp"
fi
