"""Runs all checks in order. It changes nothing, so it can run beside the box."""

import functools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from coatprint import state
from coatprint.config import Settings, find_settings_file
from coatprint.doctor import cameras, machine
from coatprint.doctor.broker import check_broker
from coatprint.doctor.findings import Finding
from coatprint.errors import CoatprintError
from coatprint.inference.detector import Detector
from coatprint.models.loading import load_models
from coatprint.models.shelf import Install, active_in, origin_of
from coatprint.opening import LAST_NAME, open_decoders
from coatprint.placements import with_placements
from coatprint.video.decoders import JETSON_MARK, Decoders

_NVIDIA = (Path("/dev/nvidiactl"), JETSON_MARK)


def guarded(subject: str, check: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    """One fault must not hide the next."""
    try:
        yield from check()
    except CoatprintError as error:
        yield Finding("FAIL", subject, str(error))
    except OSError as error:
        yield Finding("FAIL", subject, f"{error}. Check the path, its permissions and the disk.")


class Examination:
    def __init__(self, settings: Settings, file: Path | None, seconds: float, out: Path | None) -> None:
        """The cameras are watched for so many `seconds`, and their snapshots go to `out`."""
        self._settings, self._file, self._seconds, self._out = settings, file, seconds, out
        self._decoders, self._install, self._box = Decoders(), Install(), self._settings.box
        self._detector: Detector | None = None
        with suppress(CoatprintError), state.reading(self._settings.state) as database:  # Reported later.
            self._box = self._box or state.read_fact(database, LAST_NAME)
            self._settings = with_placements(self._settings, database)
            self._install = active_in(self._settings.state)

    def findings(self) -> Iterator[Finding]:
        settings, file = self._settings, self._file or find_settings_file()
        yield Finding("ok", "settings", f"From {file}." if file else "From the flags; there is no file.")
        checks: dict[str, Callable[[Settings], Iterable[Finding]]] = {
            "state": machine.check_state,
            "disk": machine.check_disk,
            "clock": machine.check_clock,
            "page": machine.check_page,
            "decoder": self._decoder,
            "models": self._models,
            "broker": lambda _: check_broker(settings, self._box or "new"),
        }
        for subject, check in checks.items():
            yield from guarded(subject, functools.partial(check, settings))
        yield from guarded("cameras", self._cameras)

    def _decoder(self, settings: Settings) -> Iterator[Finding]:
        self._decoders = open_decoders(settings)
        if "(" in self._decoders.name:
            yield Finding("warn", "decoder", f"{self._decoders.name}. See docs/install-jetson.md.")
        else:
            yield Finding("ok", "decoder", f"{self._decoders.name}.")

    def _models(self, settings: Settings) -> Iterator[Finding]:
        models = load_models(settings, self._install)
        self._detector = models.detector
        origins = f"Detector: {origin_of(models.detector.spec)}. Embedder: {origin_of(models.embedder.spec)}."
        yield Finding("ok", "models", f"{origins} Both reproduce their reference outputs.")
        if "CPU" in models.device and settings.device == "auto" and any(map(Path.exists, _NVIDIA)):
            yield Finding("warn", "device", f"{models.device}. This machine has a GPU; see docs/devices.md.")
        else:
            yield Finding("ok", "device", f"{models.device}.")

    def _cameras(self) -> Iterator[Finding]:
        settings, out = self._settings, self._out
        if not settings.cameras:
            raise CoatprintError("None is set. Give --camera NAME=rtsp://… or a settings file.")
        if len({isinstance(each.source, Path) for each in settings.cameras.values()}) > 1:
            yield Finding(
                "FAIL", "cameras", "Recordings and live cameras cannot run together. Keep one kind."
            )
        for name, watched in cameras.watch(settings, self._decoders, self._seconds):
            yield from cameras.check_stream(name, watched, settings.analysis_hz)
            if watched.samples and self._detector:
                out = out or Path(tempfile.mkdtemp(prefix="coatprint-doctor-"))
                yield from cameras.check_view(name, settings.cameras[name], watched, self._detector, out)
