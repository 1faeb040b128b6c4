"""The manual's examples run, and its links and reference are right."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from services import need

from cellpost.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
RUNNERS = {"sh": ["bash", "-euc"], "python": [sys.executable, "-c"], "r": ["Rscript", "-e"]}


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if RUNNERS.keys() & dict(blocks(page))], ids=lambda page: page.name
)
def test_examples_run_in_order_from_an_empty_folder(page, tmp_path):
    """Blocks marked `console` need users' own files or services, and are only parsed."""
    environment = os.environ | {"MPLBACKEND": "agg", "R_LIBS": str(tmp_path)}
    examples = [(language, code) for language, code in blocks(page) if language in RUNNERS]
    if "r" in dict(examples):
        subprocess.run([need("R"), "CMD", "INSTALL", "-l", tmp_path, ROOT / "io/r"], check=True, capture_output=True)
    earlier = dict.fromkeys(RUNNERS, "")
    for language, code in examples:
        command = [*RUNNERS[language], earlier[language] + code]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, f"{code}\n{done.stderr}"
        earlier[language] += "".join(re.findall(r"^(?:import |from |library\().*\n", code, re.MULTILINE))


def test_every_command_shown_parses():
    shown = [code.replace("\\\n", " ") for page in PAGES for _, code in blocks(page)]
    lines = [line for code in shown for line in re.findall(r"^(?:\$ )?cellpost ([^>|\n]*)", code, re.MULTILINE)]
    assert len(lines) > 20
    for line in lines:
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(line, words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs/reference.py"))["page"]()
    assert page == (ROOT / "docs/reference.md").read_text(encoding="utf-8"), "run: python docs/reference.py"
