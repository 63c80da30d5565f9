#!/usr/bin/env bash
# Sets up, then runs the tests. Arguments go to pytest.
KTFAST_EXTRAS=dev
source "$(dirname "$0")/setup.sh"
pytest -q --numprocesses auto --maxprocesses 4 --dist loadgroup "$@"
