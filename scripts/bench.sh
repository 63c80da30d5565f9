#!/usr/bin/env bash
# Sets up, then runs the benchmarks. Arguments go to pytest.
KTFAST_EXTRAS=dev
source "$(dirname "$0")/setup.sh"
pytest bench "$@"
