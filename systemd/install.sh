#!/bin/sh
# Installs or upgrades the coatprint service. It keeps the settings, the passwords and the herd.
set -eu

usage() {
    cat <<END
Usage: sudo systemd/install.sh [--extras LIST] [--no-broker] [--environment DIR] [--root DIR]

  --extras LIST      such as cpu,train or gpu,tensorrt (default: as last time, or what suits this machine)
  --no-broker        leave Mosquitto alone, because the farm has its own
  --environment DIR  use this Python environment, which holds coatprint and is not under /home
  --root DIR         only write the files, into DIR, as for a disk image
END
}

fail() {
    echo "install.sh: $1" >&2
    exit 1
}

here=$(cd "$(dirname "$0")" && pwd)
root='' extras='' environment='' broker=yes
while [ $# -gt 0 ]; do
    case $1 in
        --extras) extras=${2:?give a list}; shift ;;
        --environment) environment=$(cd "${2:?give a folder}" && pwd -P); shift ;;
        --root) mkdir -p "${2:?give a folder}"; root=$(cd "$2" && pwd); shift ;;
        --no-broker) broker= ;;
        -h | --help) usage; exit ;;
        *) usage >&2; exit 2 ;;
    esac
    shift
done
etc=$root/etc/coatprint opt=$root/opt/coatprint units=$root/etc/systemd/system mosquitto=$root/etc/mosquitto
umask 022

# Runs what changes the running system, and not only its files.
live() {
    [ -n "$root" ] || "$@"
}

need_packages() {
    if [ -z "$root" ] && [ "$(dpkg-query -W -f '${db:Status-Status} ' "$@" 2>/dev/null | grep -ow installed | wc -l)" -ne $# ]; then
        apt-get update --quiet
        apt-get install --quiet --yes "$@"
    fi
}

# The new environment is built beside the old one, so an upgrade that fails leaves the box running.
install_program() {
    mkdir -p "$opt"
    if [ -z "$environment" ]; then
        [ -n "$extras" ] || [ ! -f "$opt/extras" ] || extras=$(cat "$opt/extras")
        site=
        if [ -e /etc/nv_tegra_release ]; then
            need_packages python3-gi gir1.2-gst-plugins-base-1.0 gstreamer1.0-plugins-bad
            site=--system-site-packages extras=${extras:-cpu,tensorrt}
        elif nvidia-smi --list-gpus >/dev/null 2>&1; then
            extras=${extras:-gpu,tensorrt}
        fi
        need_packages python3-venv
        environment=$(mktemp -d "$opt/release-XXXXXX")
        trap 'rm -rf "$environment"' EXIT
        chmod 755 "$environment"
        /usr/bin/python3 -m venv $site "$environment"
        "$environment/bin/pip" install --quiet --no-cache-dir --upgrade pip
        "$environment/bin/pip" install --quiet --no-cache-dir "$here/..[${extras:=cpu}]" 'numpy<2; python_version == "3.10"'
        echo "$extras" >"$opt/extras"
    fi
    "$environment/bin/coatprint" --version >/dev/null || fail "$environment does not hold coatprint."
    trap - EXIT
    ln -sfn "${environment#"$root"}" "$opt/next"
    mv -T "$opt/next" "$opt/current"
    mkdir -p "$root/usr/local/bin"
    for command in coatprint coatprint-train coatprint-export; do
        # What an administrator writes into the state must stay writable for the service.
        printf '#!/bin/sh\numask 007\nexec /opt/coatprint/current/bin/%s "$@"\n' $command >"$root/usr/local/bin/$command"
        chmod 755 "$root/usr/local/bin/$command"
    done
}

add_user() {
    mkdir -p "$root/etc/sysusers.d"
    {
        echo 'u coatprint - "coatprint" /var/cache/coatprint'
        printf 'm coatprint %s\n' video render
        [ "${SUDO_USER:-root}" = root ] || echo "m $SUDO_USER coatprint"
    } >"$root/etc/sysusers.d/coatprint.conf"
    live systemd-sysusers coatprint.conf
    live install -d -m 2770 -o coatprint -g coatprint /var/lib/coatprint /var/cache/coatprint
}

new_secret() {
    [ -e "$1" ] || (umask 077 && head -c 18 /dev/urandom | base64 | tr '+/' '-_' >"$1")
}

install_settings() {
    mkdir -p "$etc"
    install -d -m 700 "$etc/credentials"
    [ -e "$etc/coatprint.toml" ] || install -m 640 "$here/coatprint.toml" "$etc"
    live chgrp coatprint "$etc/coatprint.toml"
    [ -e "$etc/credentials/camera" ] || install -m 600 /dev/null "$etc/credentials/camera"
    new_secret "$etc/credentials/broker"
}

install_broker() {
    if [ ! -e "$mosquitto/conf.d/coatprint.conf" ] && { [ -e "$etc/no-broker" ] || [ -z "$broker" ] ||
        grep -qsE '^\s*(listener|port|password_file|acl_file)\s' "$mosquitto/mosquitto.conf" "$mosquitto"/conf.d/*.conf; }; then
        touch "$etc/no-broker"
        echo "Mosquitto was left alone. Set [broker] in /etc/coatprint/coatprint.toml, and its password in credentials/broker."
        return
    fi
    need_packages mosquitto
    mkdir -p "$mosquitto/conf.d"
    new_secret "$etc/farm-password"
    if [ ! -e "$mosquitto/coatprint.passwords" ]; then
        # They are hashed in place, because any user can read a command line.
        (umask 077 && printf 'coatprint:%s\nfarm:%s\n' "$(cat "$etc/credentials/broker")" "$(cat "$etc/farm-password")" >"$mosquitto/coatprint.new")
        mosquitto_passwd -U "$mosquitto/coatprint.new"
        mv "$mosquitto/coatprint.new" "$mosquitto/coatprint.passwords"
    fi
    [ -e "$mosquitto/coatprint.acl" ] || install -m 600 "$here/mosquitto.acl" "$mosquitto/coatprint.acl"
    [ -e "$mosquitto/conf.d/coatprint.conf" ] || install -m 644 "$here/mosquitto.conf" "$mosquitto/conf.d/coatprint.conf"
    live chown mosquitto: "$mosquitto/coatprint.passwords" "$mosquitto/coatprint.acl"
    live systemctl enable --quiet mosquitto
    live systemctl restart mosquitto
    echo "Subscribers log in on port 1883 as farm, with the password in /etc/coatprint/farm-password."
}

install_units() {
    mkdir -p "$units"
    install -m 644 "$here"/*.service "$here"/*.timer "$units"
    for service in coatprint coatprint-adapt coatprint-backup; do
        install -D -m 644 "$here/sandbox.conf" "$units/$service.service.d/10-sandbox.conf"
    done
    # One line for each file, since JetPack 6's systemd cannot load a whole folder.
    {
        echo '[Service]'
        for file in "$etc"/credentials/*; do
            case ${file##*/} in
                *[!A-Za-z0-9._-]*) echo "Left out $file: name it with letters, digits, dots, _ and -." >&2 ;;
                *) echo "LoadCredential=${file##*/}:${file#"$root"}" ;;
            esac
        done
    } >"$units/coatprint.service.d/20-credentials.conf"
    live systemctl daemon-reload
    live systemctl enable --quiet coatprint.service
    live systemctl enable --quiet --now coatprint-backup.timer
    if "$environment/bin/python" -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("timm"))'; then
        live systemctl enable --quiet --now coatprint-adapt.timer
    else
        live systemctl disable --quiet --now coatprint-adapt.timer
    fi
}

[ -n "$root" ] || [ "$(id -u)" = 0 ] || fail "run it with sudo."
[ -n "$root" ] || [ -d /run/systemd/system ] || fail "systemd is not running here. Use \`coatprint run\` instead."
install_program
add_user
install_settings
install_broker
install_units
live systemctl stop --quiet coatprint-adapt.service coatprint-backup.service coatprint.service
for release in "$opt"/release-*; do
    [ "$release" = "$environment" ] || rm -rf "$release"
done
live systemctl start --no-block coatprint.service
echo "coatprint is installed. Its cameras go into /etc/coatprint/coatprint.toml, and its log is: journalctl -fu coatprint"
