"""Checks the state, the disk, the clock and the page's port."""

import errno
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from coatprint import backups, control, state
from coatprint.address import listen_at
from coatprint.config import DEFAULT_LISTEN, Settings, host_and_port
from coatprint.doctor.findings import Finding
from coatprint.herd.store import HerdStore
from coatprint.times import format_time, is_plausible


def check_state(settings: Settings) -> Iterator[Finding]:
    folder = settings.state
    if not (folder / state.DATABASE).is_file():
        yield Finding("ok", "state", f"{folder} is new.")
        return
    with state.reading(folder, may_be_new=True) as database:
        cows = len(HerdStore(database).cows()) if state.schema_version(database) else 0
    running = " A box is running on it." * control.is_served(folder)
    yield Finding("ok", "state", f"{folder} holds {cows} cows.{running}")
    for each in backups.numbered(folder, backups.DAMAGED):
        yield Finding(
            "warn", "state", f"A damaged database lies in {each}. Check the disk, and then remove it."
        )


def check_disk(settings: Settings) -> Iterator[Finding]:
    folder = next(each for each in (settings.state, *settings.state.absolute().parents) if each.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        yield Finding(
            "FAIL", "disk", f"{folder} is no folder that this user can write to. Give another --state."
        )
        return
    database, free = settings.state / state.DATABASE, shutil.disk_usage(folder).free / 1e6
    budgets = settings.crop_megabytes + settings.frame_megabytes + settings.history_megabytes
    to_come = budgets - (database.stat().st_size / 1e6 if database.exists() else 0)
    if free < settings.free_megabytes:
        yield Finding("FAIL", "disk", f"Only {free:.0f} MB are free, so no pictures are kept. Make room.")
    elif free < to_come + settings.free_megabytes:
        text = f"{free:.0f} MB are free, and the budgets allow {to_come:.0f} more. Make room, or lower them."
        yield Finding("warn", "disk", text)
    else:
        yield Finding("ok", "disk", f"{free / 1000:.1f} GB are free.")


def check_clock(_: Settings) -> Iterator[Finding]:
    now, remedy, synchronised = time.time(), "Run `sudo timedatectl set-ntp true`.", ""
    with suppress(OSError, subprocess.TimeoutExpired):
        question = ["timedatectl", "show", "--property=NTPSynchronized", "--value"]
        synchronised = subprocess.run(question, capture_output=True, text=True, timeout=5).stdout.strip()
    if not is_plausible(now):
        yield Finding("FAIL", "clock", f"It says {format_time(now)}, so it is not set. {remedy}")
    elif synchronised == "no":
        yield Finding("warn", "clock", f"No time server sets it, so it drifts from a tag reader's. {remedy}")
    else:
        how = "set by a time server" if synchronised == "yes" else "and systemd cannot say who sets it"
        yield Finding("ok", "clock", f"{format_time(now)}, {how}.")


def check_page(settings: Settings) -> Iterator[Finding]:
    if (listen := settings.http.listen or DEFAULT_LISTEN) == "off":
        return
    settings.http.login()
    try:
        listen_at(*host_and_port(listen)).close()
    except OSError as error:
        if not (error.errno == errno.EADDRINUSE and control.is_served(settings.state)):
            level: Literal["warn", "FAIL"] = "FAIL" if settings.http.listen else "warn"
            yield Finding(level, "page", f"{listen}: {os.strerror(error.errno or 0)}. Give another --http.")
            return
    yield Finding("ok", "page", f"http://{listen}")
