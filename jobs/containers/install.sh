#!/bin/sh
# Installs hpcbench from SOURCE beside the torch that python3 already has:  install.sh SOURCE [pip options]
# torch and torchvision are pinned to what is there, so pip fails where it would have replaced them.
set -eu

source=${1:?usage: install.sh SOURCE [pip options]}
shift
pins=$(mktemp)
trap 'rm -f "$pins"' EXIT
python3 -c '
from importlib.metadata import version
for name in ("torch", "torchvision"):
    print(f"{name}=={version(name)}")
' >"$pins"
# Images often keep torch in the system's own Python.
PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir --constraint "$pins" "$@" "$source"
