#!/bin/sh
# Makes sure that GStreamer is there, with software decoders and what building PyGObject needs.
set -eu
has_all() {
    pkg-config --exists gobject-introspection-1.0 cairo 2>/dev/null &&
        [ -e "$(pkg-config --variable=typelibdir gobject-introspection-1.0)/GstVideo-1.0.typelib" ] &&
        for element in appsrc h265parse avdec_h264; do gst-inspect-1.0 --exists $element || return 1; done
}
has_all 2>/dev/null && exit
PACKAGES="gstreamer1.0-tools gstreamer1.0-libav gstreamer1.0-plugins-base gstreamer1.0-plugins-bad
    gir1.2-gst-plugins-base-1.0 libgirepository1.0-dev libcairo2-dev pkg-config gcc"
[ "$(id -u)" = 0 ] && sudo= || sudo="sudo -n"
# shellcheck disable=SC2086
$sudo apt-get update -qq && $sudo env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends $PACKAGES >/dev/null || true
has_all || { echo "Could not install GStreamer. Install these, or their like, and try again:" $PACKAGES >&2; exit 1; }
