#!/usr/bin/env bash
# Sets up, then trains and evaluates on simulated students.
source "$(dirname "$0")/setup.sh"
ktfast demo "$@"
