"""The runtime alone, installed as users install it, away from the checkout."""

import re
import shutil
import subprocess
import sys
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


def install(tmp_path, requirement):
    call(sys.executable, "-m", "venv", tmp_path / "venv")
    call(tmp_path / "venv/bin/pip", "install", "--no-compile", requirement)
    return tmp_path / "venv/bin"


def test_from_a_wheel_the_demo_names_the_same_cows_again(tmp_path, repository):
    call(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, repository)
    (wheel,) = tmp_path.glob("*.whl")
    folder = install(tmp_path, f"{wheel}[cpu]")
    assert "torch" not in call(folder / "pip", "freeze").replace(str(tmp_path), "")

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


def test_from_a_git_url_a_recording_runs(tmp_path, repository, first_day):
    folder = install(tmp_path, f"coatprint[cpu] @ git+file://localhost{repository}")
    coatprint(
        "run", "--camera", f"lane={first_day.path}", "--events", "events.jsonl", folder=folder, cwd=tmp_path
    )
    assert [each["status"] for each in read_events(tmp_path / "events.jsonl", "sighting")] == ["new"] * 4
