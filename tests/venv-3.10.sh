#!/bin/sh
# Makes a Python 3.10 environment in the folder given: from PATH or pyenv, or else from conda-forge or uv.
set -eu
[ -x "$1/bin/python" ] && exit
for python in python3.10 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.10.*/bin/python; do
    "$python" -m venv "$1" 2>/dev/null && exit
done
rm -rf "$1"
for conda in micromamba mamba conda; do
    command -v $conda >/dev/null &&
        $conda create -q -y -p "$PWD/$1" --override-channels -c conda-forge python=3.10 pip && exit
done
command -v uv >/dev/null && uv venv --seed --python 3.10 "$1" && exit
echo "Could not find Python 3.10. Put python3.10, micromamba or uv on PATH and try again." >&2
exit 1
