"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from topofast.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python")], ids=lambda page: page.name
)
def test_python_examples(page, checkout):
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    assert "topofast" in names


def test_the_readmes_commands(checkout):
    commands = re.findall(r"\btopofast (.*?) *(?:#.*)?$", "".join(blocks(PAGES[0], "sh")), re.M)
    assert len(commands) >= 3
    for command in map(shlex.split, commands):
        assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
        assert (checkout / command[command.index("-o") + 1]).stat().st_size > 10_000


def test_links():
    for page in PAGES:
        for target, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text())
        ):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], (
                    anchor
                )
