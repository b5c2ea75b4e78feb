"""`coatprint run`."""

import argparse
from collections.abc import Sequence

from coatprint.box import run_box
from coatprint.config import Settings, load_settings
from coatprint.errors import CoatprintError
from coatprint.supervision import ProcessSupervisor


def main(options: argparse.Namespace) -> None:
    run_box(
        settings_of(options, "events", "http"),
        ProcessSupervisor(),
        options.start,
        options.tags,
        options.video_out,
    )


def settings_of(options: argparse.Namespace, *more: str) -> Settings:
    names = ("box", "state", "models", "device", "decoder", "torso_length", *more)
    flags = {name: getattr(options, name) for name in names}
    return load_settings(options.config, sources=_sources(options.camera), broker=options.broker, **flags)


def _sources(cameras: Sequence[str]) -> dict[str, str]:
    sources: dict[str, str] = {}
    for camera in cameras:
        name, equals, source = camera.partition("=")
        if not equals or ":" in name:  # A bare URL may hold an equals sign, and a password before it.
            raise CoatprintError(
                "--camera needs a name too, as in --camera lane=rtsp://… or --camera lane=FILE."
            )
        if name in sources:
            raise CoatprintError(f"Two cameras are called {name}. Give each its own name.")
        sources[name] = source
    return sources
