#!/bin/sh
# Home Assistant needs its own Python, so the messages are made in one environment and read in another.
set -eu
here=$(dirname "$0") venv=.venv-home-assistant
if [ ! -e $venv/installed ]; then
    "${HOME_ASSISTANT_PYTHON:-python3.13}" -m venv $venv
    $venv/bin/pip install --quiet homeassistant==2025.4.4 paho-mqtt
    touch $venv/installed
fi
.venv/bin/python "$here/messages.py" | $venv/bin/python "$here/read.py"
