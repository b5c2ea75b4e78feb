from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from barnyard import error_line
from coatprint.address import Address
from coatprint.config import load_settings
from coatprint.errors import CoatprintError, redact

FARM = """
box = "north"
state = "state"
[broker]
url = "mqtts://broker.example"
[cameras.lane]
source = "rtsp://camera.example/main?channel=1"
user = "admin"
password = "p%40ss"
torso_length = [0.15, 0.3]
region = [[0, 0.2], [1, 0.2], [1, 0.8]]
"""


def written(tmp_path, content):
    path = tmp_path / "farm.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_a_file_is_read_with_paths_beside_it_and_a_literal_password(tmp_path):
    settings = load_settings(written(tmp_path, FARM))
    lane = settings.cameras["lane"]
    assert (settings.state, settings.broker.url.port, lane.torso_length) == (
        tmp_path / "state",
        8883,
        (0.15, 0.3),
    )
    assert (
        lane.sign(lane.source).url_with_login() == "rtsp://admin:p%2540ss@camera.example:554/main?channel=1"
    )
    assert "40ss" not in repr(settings)


def test_a_file_saved_on_windows_is_the_same(tmp_path):
    clean = load_settings(written(tmp_path, FARM))
    assert load_settings(written(tmp_path, FARM.replace("\n", "\r\n").encode("utf-8-sig"))) == clean


def test_flags_beat_the_file_and_keep_the_rest_of_a_camera(tmp_path):
    settings = load_settings(
        written(tmp_path, FARM), sources={"lane": "clip.mp4"}, box="south", state=Path("here"), models=None
    )
    assert (settings.box, settings.state) == ("south", Path.cwd() / "here")
    assert settings.cameras["lane"].source == Path("clip.mp4")
    assert settings.cameras["lane"].torso_length == (0.15, 0.3)


def test_a_login_in_a_flag_replaces_the_one_in_the_file(tmp_path):
    lane = load_settings(written(tmp_path, FARM), sources={"lane": "rtsp://new:fresh@other.example"}).cameras[
        "lane"
    ]
    assert lane.sign(lane.source).url_with_login() == "rtsp://new:fresh@other.example:554"


@pytest.mark.parametrize("login", ["", "admin:a/b@"])
def test_a_password_in_the_path_is_not_taken_for_a_host(login):
    url = f"rtsp://{login}camera.example:554/user=admin&password=Farm@marker&channel=1"
    address = Address.parse(url, ("rtsp",))
    assert (address.host, address.path) == ("camera.example", "/user=admin&password=Farm@marker&channel=1")
    assert "marker" not in redact(url) + repr(address)


def test_every_command_finds_the_usual_file(tmp_path, monkeypatch):
    monkeypatch.delenv("COATPRINT_CONFIG")
    (folder := tmp_path / "default-config" / "coatprint").mkdir(parents=True)
    (folder / "coatprint.toml").write_text(FARM)
    assert load_settings().box == "north"
    assert str(folder / "state") in error_line("events")


@pytest.mark.parametrize("arguments", ["events", "detect a.png", "embed --out a.npy a.png", "herd list"])
def test_a_command_takes_the_settings_file_of_its_box(tmp_path, arguments):
    file = written(tmp_path, "stat = 'herd'")
    assert "farm.toml, line 1" in error_line(*arguments.split(), "--config", file)


@pytest.mark.parametrize("time", ["9999-12-31T23:59:59-10:00", "0001-01-01T00:00+10:00", "yesterday"])
def test_a_time_that_cannot_be_is_one_line(time):
    assert "like 2026" in error_line("events", "--until", time, status=2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("source", "sorce", "unknown key 'cameras.lane.sorce'. Did you mean 'source'"),
        ("password", "Password", "Did you mean 'password'"),
        ("[0.15, 0.3]", "22", "cameras.lane.torso_length: give a share"),
        ("[0.15, 0.3]", "true", "cameras.lane.torso_length: give a share"),
        ("[0.15, 0.3]", "nan", "cameras.lane.torso_length: give a share"),
        ("[1, 0.8]", "[1920, 800]", "not in pixels"),
        (", [1, 0.8]", "", "3 to 100 corners"),
        ("cameras.lane", 'cameras."a/#"', "letters, digits"),
        ("[cameras.lane]", "[[cameras]]", "must be a table"),
        ("rtsp://", "http://", "must start with rtsp://"),
        ("mqtts://broker.example", "broker.example:1883", "must start with mqtt://"),
        ('mqtts://broker.example"', 'mqtt://broker.example"\nca_file = "ca.pem"', "not encrypted"),
        ('"p%40ss"', "p%40ss", "line 9"),
        ('"p%40ss"', "12345", "cameras.lane.password: .* string"),
        ('"north"', "[" * 5000, "nested too deeply"),
        ("\n", " " * 1_000_000, "over 1 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_names_its_cause(tmp_path, old, new, message):
    with pytest.raises(CoatprintError, match=message) as raised:
        load_settings(written(tmp_path, FARM.replace(old, new, 1)))
    assert "40ss" not in str(raised.value)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("box", "Box", 2),
        ("[broker]", "[Broker]", 4),
        ("user", "usr", 8),
        ("[1, 0.8]]", "\n[1920, 800],\n]", 11),
        ("cameras.lane", 'cameras."a b"', 6),
        ('source = "rtsp://camera.example/main?channel=1"', "# none", 6),
        ("[broker]\nurl", "broker.uri", 4),
    ],
)
def test_a_mistake_names_its_line(tmp_path, ending, old, new, line):
    with pytest.raises(CoatprintError, match=f"farm.toml, line {line}: "):
        load_settings(written(tmp_path, FARM.replace(old, new, 1).replace("\n", ending)))


def test_a_mistake_in_a_flag_is_not_blamed_on_a_line(tmp_path):
    with pytest.raises(CoatprintError, match=r"farm.toml: box"):
        load_settings(written(tmp_path, FARM), box="a b")


def test_words_may_be_in_any_case(tmp_path):
    settings = load_settings(written(tmp_path, f'device = "CPU "\n{FARM}transport = "UDP"'))
    assert (settings.device, settings.cameras["lane"].transport) == ("cpu", "udp")


@given(st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1))
def test_any_password_reaches_the_camera_and_no_message(password):
    forms = [quote(password, safe="")] + [password] * ("%" not in password)
    for form in forms:
        url = f"rtsp://admin:{form}@[::1]:8554/live"
        address = Address.parse(url, ("rtsp",))
        assert (address.password, str(address), address.path) == (password, "[::1]:8554", "/live")
        assert redact(f"cannot open {url} today") == "cannot open rtsp://***@[::1]:8554/live today"


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("--camera lane=rtps://admin:marker@camera.example/", 1),
        ("--camera lane=rtsp:/admin:marker@camera.example/", 1),
        ("--camera lane=admin:marker@camera.example/main", 1),
        ("--camera lane=rtsp://admin:marker/main", 1),
        ("--camera lane=camera.example/user=admin&password=marker", 1),
        ("--camera rtsp://admin:marker@camera.example/?channel=1", 1),
        ("--camra=lane=rtsp://admin:marker@camera.example/", 2),
        ("rtsp://admin:marker@camera.example/main", 1),
        ("--camera lane=x --broker mqtt://farm:marker@broker.example:port", 1),
    ],
)
def test_a_mistyped_command_does_not_show_its_password(arguments, status):
    assert "marker" not in error_line("run", *arguments.split(), status=status)
