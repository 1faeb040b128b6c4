"""Run the installed command, and compare results."""

import os
import subprocess

import numpy as np

import cellpost

SMALL_PARTS = {"DASK_CELLPOST__PARTITION_ENTRIES": "1"}
"""Partitions of the fewest cells, so that a small input has many."""


def start(*arguments, prefix=(), environment=None, **options):
    command = [*prefix, "cellpost", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | SMALL_PARTS | (environment or {}), **pipes, **options)


def finish(process, status=0):
    """What a command printed, once it has ended with this status."""
    output, errors = process.communicate(timeout=600)
    assert process.returncode == status, errors
    return output + errors


def run(*arguments, status=0, **options):
    return finish(start(*arguments, **options), status)


def assert_identical(first, second):
    first, second = cellpost.open(first), cellpost.open(second)
    assert first.columns == second.columns
    for column in first.columns:
        np.testing.assert_array_equal(first.matrix(column), second.matrix(column), err_msg=column)
    for ours, theirs in ((first.cells, second.cells), (first.genes, second.genes)):
        assert ours.column_names == theirs.column_names
        for name in ours.column_names:
            np.testing.assert_array_equal(ours[name].to_numpy(), theirs[name].to_numpy(), err_msg=name)


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
