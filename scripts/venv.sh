#!/usr/bin/env bash
# Sourced by the other scripts. `use_venv FOLDER` makes a virtual environment there if it has none,
# and puts it first on PATH. PYTHON names the interpreter.

use_venv() {
  local python=${PYTHON:-python3} tool
  if [ ! -x "$1/bin/pip" ] && ! "$python" -m venv "$1" >/dev/null 2>&1; then
    # Colab's Python cannot make one, nor can Debian's without python3-venv.
    tool=$(mktemp -d)
    "$python" -m pip install --quiet --target "$tool" virtualenv &&
      PYTHONPATH=$tool "$python" -m virtualenv --quiet "$1" ||
      echo "$python cannot make $1 with venv or virtualenv; install python3-venv, or set PYTHON" >&2
    rm -rf "$tool"
    [ -x "$1/bin/pip" ] || return 1
  fi
  export PATH="$1/bin:$PATH"
}
