"""The runtime alone, installed as users install it, away from the checkout."""

import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from barnyard import coatprint, command, error_line, read_events

ROOT = Path(__file__).parent.parent


def call(*arguments, **options):
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a git repository, so that uncommitted changes are tested too."""
    folder = tmp_path_factory.mktemp("repository")
    for part in ("edge", "export", "training"):
        shutil.copytree(ROOT / part, folder / part)
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, folder)
    author = "-c user.name=tests -c user.email=tests@example.invalid -c commit.gpgsign=false"
    for step in ("init", "add .", f"{author} commit -m tree"):
        call("git", *step.split(), cwd=folder)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The programs of one new environment for both tests, so that its libraries are unpacked once."""
    venv.create(environment := tmp_path_factory.mktemp("venv"), symlinks=True)
    return environment / "bin"


def pip(folder, *arguments):
    return call(sys.executable, "-m", "pip", "--python", folder / "python", *arguments)


def install(folder, requirement):
    pip(folder, "uninstall", "--yes", "coatprint")
    pip(folder, "install", "--no-compile", requirement)


def test_from_a_wheel_the_demo_names_the_same_cows_again(tmp_path, repository, folder):
    call(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, repository)
    (wheel,) = tmp_path.glob("*.whl")
    install(folder, f"{wheel}[cpu]")
    assert "torch" not in pip(folder, "freeze").replace(str(tmp_path), "")

    output = coatprint("demo", folder=folder, cwd=tmp_path).stdout
    enrolled, again = (re.findall(rf"(c\w{{13}})  {words}", output) for words in ("new cow", "seen again"))
    assert len(enrolled) == 6
    assert set(again) == set(enrolled)
    assert f"{len(again)} of 18 sightings" in output
    assert (
        "FP16"
        in command("coatprint-export", "--precision=fp16", "--out", tmp_path / "half", folder=folder).stdout
    )
    assert "[cpu,train]" in error_line("starter", name=folder / "coatprint-train")


def test_from_a_git_url_a_recording_runs(tmp_path, repository, folder, first_day):
    install(folder, f"coatprint[cpu] @ git+file://localhost{repository}")
    coatprint(
        "run", "--camera", f"lane={first_day.path}", "--events", "events.jsonl", folder=folder, cwd=tmp_path
    )
    assert [each["status"] for each in read_events(tmp_path / "events.jsonl", "sighting")] == ["new"] * 4
