#!/bin/sh
# Makes sure that the tests find Mosquitto, mediamtx and Chromium: on PATH, or else in the folder given.
set -eu
mkdir -p "$1/bin"
home=$(cd "$1" && pwd)
PATH="$PATH:/usr/sbin:$home/bin:$home/mosquitto/sbin:$home/mediamtx/bin"
MOSQUITTO=2.0.22
MEDIAMTX=v1.15.0

has() { command -v "$1" >/dev/null; }

# Before apt, because it needs no root and starts no system service.
from_conda_forge() {
    for conda in micromamba mamba conda; do
        has $conda && $conda create -q -y -p "$home/$1" --override-channels -c conda-forge "$1" && return
    done
    return 1
}

from_apt() {
    has apt-get || return 1
    [ "$(id -u)" = 0 ] && sudo= || sudo="sudo -n"
    $sudo apt-get update -qq && $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$1" >/dev/null
}

mosquitto_from_makers() {
    source="$home/mosquitto-$MOSQUITTO"
    curl -fsSL "https://mosquitto.org/files/source/mosquitto-$MOSQUITTO.tar.gz" | tar -xz -C "$home" &&
        make -C "$source" WITH_CJSON=no WITH_DOCS=no &&
        cp "$source/src/mosquitto" "$source/apps/mosquitto_passwd/mosquitto_passwd" "$home/bin"
}

mediamtx_from_makers() {
    platform=$(uname -s | tr '[:upper:]' '[:lower:]')_$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
    releases=https://github.com/bluenviron/mediamtx/releases/download
    curl -fsSL "$releases/$MEDIAMTX/mediamtx_${MEDIAMTX}_$platform.tar.gz" | tar -xz -C "$home/bin" mediamtx
}

has mosquitto || from_conda_forge mosquitto || from_apt mosquitto || mosquitto_from_makers || true
has mediamtx || from_conda_forge mediamtx || mediamtx_from_makers || true
has chromium || from_apt chromium || true
for server in mosquitto mediamtx chromium; do
    has $server || { echo "Could not install $server. Put it on PATH and try again." >&2; exit 1; }
done
