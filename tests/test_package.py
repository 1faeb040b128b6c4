"""The command line and the API stay in step, and start quickly."""

import inspect
import subprocess
import sys

import pytest
import typer
from running import run

import cellpost
from cellpost.cli import app
from cellpost.options import JobOptions, RunOptions

COMMANDS = dict(typer.main.get_command(app).commands)
COMMANDS |= {f"simulate_{name}": command for name, command in COMMANDS.pop("simulate").commands.items()}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_its_functions_options_and_defaults(name):
    parameters = dict(inspect.signature(getattr(cellpost, name.replace("-", "_"))).parameters)
    assert sum(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters.values()) <= 3
    expected = {key: None if each.default is each.empty else each.default for key, each in parameters.items()}
    if "options" in expected:
        del expected["options"]
        shared = JobOptions if "JobOptions" in str(parameters["options"].annotation) else RunOptions
        expected |= dict.fromkeys(shared.__annotations__)
    assert {option.name: None if option.required else option.default for option in COMMANDS[name].params} == expected


@pytest.mark.parametrize("arguments", [["--help"], ["quantify", "--help"]])
def test_help_imports_no_numerical_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "cellpost", *arguments]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in printed.stderr.splitlines()}
    assert "typer" in imported
    assert imported.isdisjoint({"numpy", "scipy", "numba", "pyarrow", "dask", "pandas", "matplotlib"})


def test_the_demo_lowers_both_errors_and_leaves_other_folders_alone(tmp_path):
    for outcome in cellpost.demo(tmp_path / "demo"):
        assert outcome.error < 0.9 * outcome.raw_error and outcome.coverage > 0.9
        assert outcome.report.exists()
    assert "did not write" in run("demo", tmp_path, status=2)
