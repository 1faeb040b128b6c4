import os
import pty
import subprocess
from contextlib import suppress

from running import SMALL_PARTS, run


def test_a_terminal_gets_a_bar_with_the_time_left(experiment, tmp_path):
    screen, terminal = pty.openpty()
    environment = os.environ | SMALL_PARTS | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(["cellpost", *experiment.command(tmp_path)], stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # the terminal closes with the process
            while chunk := os.read(screen, 1 << 16):
                shown += chunk
    os.close(screen)
    assert process.returncode == 0
    assert b"150/150" in shown and b"left" in shown


def test_a_log_gets_plain_lines_with_the_size_before_the_work(experiment, tmp_path):
    printed = run(*experiment.command(tmp_path))
    assert "\x1b" not in printed
    assert printed.index("624,000 rows") < printed.index("Fitting")
    assert "Wrote    4,800 cells by 130 genes" in printed
