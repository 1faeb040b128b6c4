"""Something dies: the run ends in the identical result, or in a clear error and then a clean resume."""

import os
import shutil
import signal
import subprocess

import psutil
import pyarrow.parquet as pq
import pytest
from running import assert_identical, finish, run, start
from services import need, need_root, wait_for

import cellpost


def parts(output):
    return sorted(output.glob("expression/part-*.parquet"))


def interrupted(experiment, output, signal_number=signal.SIGKILL):
    process = start(*experiment.command(output))
    wait_for(lambda: len(parts(output)) >= 10)
    process.send_signal(signal_number)
    return finish(process, -signal.SIGKILL if signal_number == signal.SIGKILL else 130)


def test_a_killed_client_resumes_without_redoing_parts(experiment, tmp_path):
    interrupted(experiment, tmp_path)
    with pytest.raises(cellpost.InputError, match="unfinished"):
        cellpost.open(tmp_path)
    done = [tmp_path / f"expression/part-{int(file.stem):05}.parquet" for file in tmp_path.glob("_work/*/parts/[0-9]*")]
    written = [part.stat().st_mtime_ns for part in done]
    printed = run(*experiment.command(tmp_path))
    assert "Resuming" in printed and "Reading" not in printed
    assert done and [part.stat().st_mtime_ns for part in done] == written
    assert_identical(tmp_path, experiment.result)
    assert not (tmp_path / "_work").exists() and not list(tmp_path.rglob(".*"))


def test_a_cancelled_client_says_how_to_resume(experiment, tmp_path):
    assert "same command again" in interrupted(experiment, tmp_path, signal.SIGTERM)


def test_changed_options_are_not_mixed_into_an_unfinished_run(experiment, tmp_path):
    interrupted(experiment, tmp_path)
    assert "differs in: seed" in run(*experiment.command(tmp_path), "--seed", 1, status=2)
    run(*experiment.command(tmp_path), "--seed", 1, "--overwrite")
    assert len({pq.read_metadata(part).metadata[b"cellpost.run"] for part in parts(tmp_path)}) == 1


def test_changed_input_is_not_mixed_into_an_unfinished_run(experiment, tmp_path):
    copy = type(experiment)(shutil.copytree(experiment.folder, tmp_path / "copy"))
    interrupted(copy, tmp_path / "out")
    pq.write_table(pq.read_table(copy.folder / "molecules.parquet")[1:], copy.folder / "molecules.parquet")
    assert "differs in: input" in run(*copy.command(tmp_path / "out"), status=2)


def test_a_part_damaged_before_the_commit_is_redone(experiment, tmp_path):
    interrupted(experiment, tmp_path)
    for part in parts(tmp_path):
        part.write_bytes(part.read_bytes()[::-1])
    run(*experiment.command(tmp_path))
    assert_identical(tmp_path, experiment.result)


def test_a_killed_worker_is_replaced(experiment, tmp_path):
    process = start(*experiment.command(tmp_path), "--cluster", "local", "--workers", 2)
    wait_for(lambda: len(parts(tmp_path)) >= 10)
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
    listening = {link.laddr.ip for member in family for link in member.net_connections() if link.status == "LISTEN"}
    next(member for member in family[1:] if "spawn_main" in " ".join(member.cmdline())).kill()
    assert not (tmp_path / "_manifest.json").exists()
    finish(process)
    assert listening == {"127.0.0.1"}
    assert_identical(tmp_path, experiment.result)


def test_a_full_disk_is_named_and_the_run_resumes(experiment, tmp_path):
    need_root()
    subprocess.run([need("mount"), "-t", "tmpfs", "-o", "size=7m", "tmpfs", tmp_path], check=True)
    try:
        printed = run(*experiment.command(tmp_path / "out"), status=1)
        assert "No space left" in printed and "Traceback" not in printed
        assert not (tmp_path / "out/_manifest.json").exists()
        subprocess.run(["mount", "-o", "remount,size=200m", tmp_path], check=True)
        run(*experiment.command(tmp_path / "out"))
        assert_identical(tmp_path / "out", experiment.result)
    finally:
        subprocess.run(["umount", tmp_path], check=True)


def test_a_truncated_input_part_is_named_and_the_mended_input_runs(experiment, tmp_path):
    molecules, source = pq.read_table(experiment.folder / "molecules.parquet"), tmp_path / "parts"
    source.mkdir()
    for index, piece in enumerate((molecules[:1000], molecules[1000:])):
        pq.write_table(piece, source / f"part-{index}.parquet")
    whole = (source / "part-1.parquet").read_bytes()
    os.truncate(source / "part-1.parquet", len(whole) // 2)
    assert "part-1.parquet" in run(*experiment.command(tmp_path / "out", source), status=2)
    assert not (tmp_path / "out").exists()
    (source / "part-1.parquet").write_bytes(whole)
    run(*experiment.command(tmp_path / "out", source))
    assert_identical(tmp_path / "out", experiment.result)


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:900] + bytes(50) + data[950:]])
def test_a_damaged_output_part_is_refused_and_the_same_command_repairs_it(experiment, tmp_path, damage):
    output = shutil.copytree(experiment.result, tmp_path / "out")
    part = parts(output)[3]
    part.write_bytes(damage(part.read_bytes()))
    with pytest.raises(cellpost.InputError, match=f"{part.name} is damaged"):
        result = cellpost.open(output)
        list(result.blocks(result.columns))
    run(*experiment.command(output))
    assert_identical(output, experiment.result)
