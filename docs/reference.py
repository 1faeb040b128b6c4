"""Write docs/reference.md from the commands and functions themselves: python docs/reference.py"""

import inspect
from collections.abc import Iterator
from pathlib import Path

import typer

import cellpost
from cellpost import plots
from cellpost.cli import app
from cellpost.commands.shared import SHARED_OPTIONS

HEAD = """# Commands and functions

Each command is also a function of the same name (`simulate merfish` is `simulate_merfish`), whose keyword arguments are
the command's options with `_` for `-`. Functions also take tables, arrays and AnnData objects where commands take
files; `help(cellpost.quantify)` says more. They log progress to the logger `cellpost` at level INFO.

Exit status: 0 done, 2 bad input or usage (`cellpost.InputError`), 1 anything else. `cellpost --quiet COMMAND` shows no
progress.
"""


def commands(group=None, prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, command in (group or typer.main.get_command(app)).commands.items():
        yield from commands(command, f"{name} ") if hasattr(command, "commands") else [(prefix + name, command)]


def table(rows: list[tuple[str, str]], heading: str) -> str:
    lines = ["| " + " | ".join(text.replace("|", "\\|") for text in row) + " |" for row in rows]
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *lines, ""])


def option(parameter, command) -> tuple[str, str]:
    name, text = parameter.get_help_record(command.context_class(command))
    return f"`{name.removesuffix(' <str>')}`", " ".join(text.split())


def members(prefix: str, owner: object, names: list[str]) -> list[tuple[str, str]]:
    rows = []
    for name in names:
        member = getattr(owner, name)
        parameters = inspect.signature(member).parameters if inspect.isfunction(member) else None
        listed = "" if parameters is None else f"({', '.join(each for each in parameters if each != 'self')})"
        rows.append((f"`{prefix}{name}{listed}`", inspect.getdoc(member).splitlines()[0]))
    return rows


def page() -> str:
    sections, shared = [HEAD], {}
    for name, command in commands():
        groups = [
            group for group, options in SHARED_OPTIONS.items() if set(options) <= {each.name for each in command.params}
        ]
        own = {each.name: option(each, command) for each in command.params}
        for group in groups:
            shared[group] = [own.pop(each) for each in SHARED_OPTIONS[group]]
        links = " and ".join(f"[{group.lower()}](#{group.lower()})" for group in groups)
        text = command.help + (f" Also takes the options for {links}." if groups else "")
        sections += [f"## `cellpost {name}`\n\n{text}\n", table(list(own.values()), "Option")]
    for group, rows in shared.items():
        sections += [f"## {group}\n", table(rows, "Option")]
    rows = members("cellpost.", cellpost, ["open", "to_anndata", "annotate"])
    rows += members(
        "Result.", cellpost.Result, [name for name in dir(cellpost.Result) if name[0] != "_" and name != "scratch"]
    )
    rows += members("cellpost.plots.", plots, plots.__all__)
    return "\n".join([*sections, "## Only in Python\n", table(rows, "Name")])


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
