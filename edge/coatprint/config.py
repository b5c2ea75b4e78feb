"""Settings: the TOML file, the flags that override it, and where both are looked for."""

import bisect
import ipaddress
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import cv2
import numpy as np
import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, SecretStr, ValidationInfo

from coatprint.address import Address
from coatprint.choices import Decoding, Device
from coatprint.errors import CoatprintError
from coatprint.schema import Strict, explain, first_fault

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_FILE_BYTES = 1_000_000
MAX_CAMERAS = 256
_LONGEST_VALUE = 110  # In lines: a region with one corner on each.
DEFAULT_LISTEN = "127.0.0.1:8420"
DEFAULT_TORSO_LENGTH = 0.22
TORSO_LENGTHS = (0.03, 1.0)


def _name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError("a name is up to 64 letters, digits, _ and -")
    return name


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ".")) / path.expanduser()


def far_and_near(value: Any) -> tuple[float, float]:
    pair = value if isinstance(value, list | tuple) else (value, value)
    low, high = TORSO_LENGTHS
    if len(pair) != 2 or not all(type(each) in (int, float) and low <= each <= high for each in pair):
        raise ValueError(f"give a share of the picture's width from {low} to {high}, or a pair [far, near]")
    return min(pair), max(pair)


def torso_length_flag(value: float | list[float] | None) -> tuple[float, float]:
    try:
        return far_and_near(DEFAULT_TORSO_LENGTH if value is None else value)
    except ValueError as error:
        raise CoatprintError(f"--torso-length: {error}.") from None


def _polygon(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    if not all(0 <= share <= 1 for point in points for share in point):
        raise ValueError("give each corner as [x, y] in shares of the picture, from 0 to 1, not in pixels")
    corners = np.array(points, np.float32)
    if not 3 <= len(points) <= 100 or cv2.contourArea(corners) < 1e-4:
        raise ValueError("give 3 to 100 corners, in order around an area")
    return points


def _height_over_width(shape: Any) -> float:
    sides = re.fullmatch(r"\s*([1-9]\d{0,4})\s*[:xX/]\s*([1-9]\d{0,4})\s*", str(shape))
    if not (sides and 1 / 4 <= int(sides[2]) / int(sides[1]) <= 4):
        raise ValueError('give the width and height of the main stream, such as "16:9" or "2560x1440"')
    return int(sides[2]) / int(sides[1])


_ANY_CASE = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
Name = Annotated[str, AfterValidator(_name)]
Location = Annotated[Path, AfterValidator(_beside_the_file)]
TorsoLength = Annotated[tuple[float, float], BeforeValidator(far_and_near)]
Region = Annotated[list[tuple[float, float]], AfterValidator(_polygon)]


class Login(Strict):
    """A login given here is taken literally, and beats one in the URL."""

    user: str | None = None
    password: SecretStr | None = None
    password_file: Location | None = None

    def sign(self, address: Address) -> Address:
        return address.with_login(self.user, self.secret())

    def secret(self) -> str | None:
        password = self.password.get_secret_value() if self.password else None
        if file := self.password_file:
            # Only root may read these, and systemd hands the service its own copies.
            if file.parent.name == "credentials" and (copies := os.environ.get("CREDENTIALS_DIRECTORY")):
                file = Path(copies) / file.name
            password = _read_text(file).rstrip("\r\n")
        return password


class Camera(Login):
    source: Address | Path
    torso_length: TorsoLength = (DEFAULT_TORSO_LENGTH, DEFAULT_TORSO_LENGTH)
    region: Region | None = None
    aspect: Annotated[float, BeforeValidator(_height_over_width)] | None = None
    transport: Annotated[Literal["tcp", "udp"], _ANY_CASE] = "tcp"
    ca_file: Location | None = None
    verify_tls: bool = True

    @pydantic.field_validator("source", mode="plain")
    @classmethod
    def _url_or_file(cls, source: Any, info: ValidationInfo) -> Address | Path:
        if isinstance(source, Path):
            return source
        if not isinstance(source, str) or not source.strip():
            raise ValueError("give an rtsp:// URL or a video file")
        return (
            Address.parse(source, ("rtsp", "rtsps"))
            if ":/" in source
            else _beside_the_file(Path(source), info)
        )


class Broker(Login):
    url: Address
    ca_file: Location | None = None
    cert_file: Location | None = None
    key_file: Location | None = None
    mqtt5: bool = True

    @pydantic.field_validator("url", mode="plain")
    @classmethod
    def _url(cls, url: Any) -> Address:
        return Address.parse(str(url), ("mqtt", "mqtts"))

    @pydantic.model_validator(mode="after")
    def _certificates_need_tls(self) -> "Broker":
        if self.url.scheme == "mqtt" and (self.ca_file or self.cert_file or self.key_file):
            raise ValueError("certificates are set but mqtt:// is not encrypted; use mqtts://")
        return self


def host_and_port(listen: str) -> tuple[str, int]:
    """A host that is left out is loopback, and never all addresses."""
    host, _, port = listen.removeprefix("http://").rstrip("/").rpartition(":")
    host = "127.0.0.1" if host in ("", "localhost") else host.strip("[]")
    try:
        if 0 < int(port) < 65_536:
            return str(ipaddress.ip_address(host)), int(port)
    except ValueError:
        pass
    raise ValueError(f"give an address of this machine and a port, such as {DEFAULT_LISTEN}, or off")


class Http(Login):
    listen: Annotated[str, _ANY_CASE] | None = None  # None is the default for live cameras, and else off.

    @pydantic.model_validator(mode="after")
    def _others_need_a_login(self) -> "Http":
        has_password = self.password is not None or self.password_file is not None
        if bool(self.user) != has_password or ":" in (self.user or ""):
            raise ValueError("give a user without a colon, and a password or password_file")
        host = host_and_port(DEFAULT_LISTEN if self.listen in (None, "off") else str(self.listen))[0]
        if not (ipaddress.ip_address(host).is_loopback or has_password):
            raise ValueError(
                "beyond this machine the page needs a login. Set user and password_file under [http] "
                "in the settings file, or keep to 127.0.0.1 and use `ssh -L`"
            )
        return self

    def login(self) -> str | None:
        password = self.secret()
        if self.user and not password:
            raise CoatprintError("The page's password is empty. Set one under [http].")
        return f"{self.user}:{password}" if self.user else None


class HomeAssistant(Strict):
    discovery: bool = True
    cows: bool = False
    prefix: str = Field(default="homeassistant", pattern=r"^[\w-]+(/[\w-]+)*$", max_length=200)


def _home(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "coatprint"


class Settings(Strict):
    box: Name | None = None
    state: Location = Field(default_factory=lambda: _home("XDG_STATE_HOME", ".local/state"))
    models: Location | None = None
    device: Annotated[Device, _ANY_CASE] = "auto"
    decoder: Annotated[Decoding, _ANY_CASE] = "auto"
    engines: Location = Field(default_factory=lambda: _home("XDG_CACHE_HOME", ".cache") / "engines")
    events: Location | None = None
    analysis_hz: float = Field(default=5, ge=2, le=30)
    crop_megabytes: float = Field(default=2000, ge=1)
    frame_megabytes: float = Field(default=500, ge=0)
    history_megabytes: float = Field(default=3000, ge=1)
    outbox_megabytes: float = Field(default=3000, ge=1)
    free_megabytes: float = Field(default=500, ge=0)
    backups: Location | None = None
    backups_kept: int = Field(default=2, ge=1)
    broker: Broker | None = None
    http: Http = Field(default_factory=Http)
    home_assistant: HomeAssistant = Field(default_factory=HomeAssistant)
    cameras: dict[Name, Camera] = Field(default={}, max_length=MAX_CAMERAS)
    _torso_flag: bool = PrivateAttr(default=False)

    @property
    def has_torso_flag(self) -> bool:
        """Tell whether `--torso-length` was given, which beats what is drawn on the page."""
        return self._torso_flag

    def model_post_init(self, context: Any) -> None:
        self._torso_flag = bool((context or {}).get("has_torso_flag"))

    @property
    def backup_folder(self) -> Path:
        return self.backups or self.state / "backups"


def find_settings_file() -> Path | None:
    if named := os.environ.get("COATPRINT_CONFIG"):
        return Path(named)
    usual = (_home("XDG_CONFIG_HOME", ".config") / "coatprint.toml", Path("/etc/coatprint/coatprint.toml"))
    return next((path for path in usual if path.exists()), None)


def load_settings(
    file: Path | None = None,
    *,
    sources: dict[str, str] | None = None,
    broker: str | None = None,
    http: str | None = None,
    **flags: Any,
) -> Settings:
    """Read the file, or the one in the usual place, and lay the flags that are not None over it."""
    file = file or find_settings_file()
    stored = read_toml(file) if file else {}
    # A flag's path is relative to the working folder, so it is made absolute before the two meet.
    flags = {key: value.absolute() if isinstance(value, Path) else value for key, value in flags.items()}
    torso_length = flags.pop("torso_length", None)
    merged = stored | {key: value for key, value in flags.items() if value is not None}
    cameras = _table(stored, "cameras")
    if sources:
        merged["cameras"] = cameras = {
            name: _with_url(
                _table(cameras, name), "source", source if ":/" in source or not source else Path(source)
            )
            for name, source in sources.items()
        }
    if torso_length is not None:
        merged["cameras"] = {name: _table(cameras, name) | {"torso_length": torso_length} for name in cameras}
    if broker is not None:
        merged["broker"] = _with_url(_table(stored, "broker"), "url", broker)
    if http is not None:
        merged["http"] = _table(stored, "http") | {"listen": http}
    context = {"folder": file.parent if file else Path(), "has_torso_flag": torso_length is not None}
    try:
        return Settings.model_validate(merged, context=context)
    except pydantic.ValidationError as error:
        keys = [
            key for model in (Settings, Camera, Broker, Http, HomeAssistant) for key in model.model_fields
        ]
        path = first_fault(error)["loc"]
        is_from_file = file and _value_at(stored, path) == _value_at(merged, path)
        line = _line_of(path, _read_text(file)) if file and is_from_file else None
        where = f"{file}, line {line}" if line else file or "Settings"
        raise CoatprintError(f"{where}: {explain(error, keys)}") from None


def _value_at(table: Any, path: Sequence[str | int]) -> Any:
    """A path that leads into a list, or past a value, ends there."""
    for key in path:
        if isinstance(table, dict) and key != "[key]":
            table = table.get(key)
    return table


def _line_of(path: Sequence[str | int], text: str) -> int | None:
    """Find where a key, or else its table, is set. TOML parsers keep no places, so this bisects the text."""
    lines = text.split("\n")

    def is_set_by(count: int) -> bool:
        for end in range(count, min(count + _LONGEST_VALUE, len(lines)) + 1):
            with suppress(tomllib.TOMLDecodeError):
                return _value_at(tomllib.loads("\n".join([*lines[:end], ""])), path) is not None
        return False

    while path and not is_set_by(len(lines)):
        path = path[:-1]
    return bisect.bisect_left(range(len(lines)), True, key=is_set_by) if path else None


def _with_url(table: dict[str, Any], key: str, url: str | Path) -> dict[str, Any]:
    """A login in a flag's URL replaces the file's."""
    replaced = Login.model_fields if "@" in str(url) else {}
    return {name: value for name, value in table.items() if name not in replaced} | {key: url}


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    table = parent.get(key, {})
    if not isinstance(table, dict):
        raise CoatprintError(f"The setting '{key}' must be a table, such as [cameras.lane] or [broker].")
    return table


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise CoatprintError(
            f"{file} is not valid TOML: {error}. Look for missing or curly quotes, odd spaces, "
            "and lists in round brackets instead of square ones."
        ) from None
    except RecursionError:
        raise CoatprintError(f"{file} is nested too deeply to be a settings file.") from None


def _read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise CoatprintError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise CoatprintError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > MAX_FILE_BYTES:
        raise CoatprintError(f"{path} is over 1 MB, too large for a settings file. Check the path.")
    return text
