#!/usr/bin/env bash
# Installs the last commit as a wheel, an sdist and a git URL, away from the checkout, and runs the
# demo on each. Then runs the same wheel under a second PyTorch, by default the oldest supported,
# which needs PYTHON to be 3.12 or 3.13.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT && cd "$work"
source "$root/scripts/venv.sh"
use_venv "$work/venv"
export KTFAST_CUDA_ARCHS=${KTFAST_CUDA_ARCHS:-local}
pip install --quiet build "${KTFAST_TORCH:-torch==2.16.0}"
git clone --quiet "$root" source
python -m build --outdir dist source >build.log
for package in dist/*.tar.gz "git+file://$root" dist/*.whl; do
  echo "== $package"
  pip uninstall --quiet --yes ktfast 2>/dev/null
  pip install --quiet --no-cache-dir "$package"
  ktfast demo 2>/dev/null
done
pip install --quiet "${1:-torch==2.6.0}"
ktfast info --check
ktfast demo
