from pathlib import Path

import psutil
from running import SMALL_PARTS, assert_identical, finish, start
from services import wait_for

SETTINGS = """
jobqueue:
  slurm:
    cores: 1
    memory: 2GiB
    scheduler-options: {host: 127.0.0.1}
    worker-extra-args: [--host 127.0.0.1, --dashboard-address 127.0.0.1:0]
"""


def written(output):
    return len(list(output.glob("expression/part-*")))


def test_a_cancelled_worker_job_does_not_change_the_result(experiment, slurm, tmp_path):
    (tmp_path / "dask.yaml").write_text(SETTINGS)
    command = *experiment.command(tmp_path / "out"), "--cluster", "slurm", "--workers", 1
    process = start(
        *command, prefix=slurm.prefix, environment={"DASK_CONFIG": str(tmp_path / "dask.yaml")}, cwd=tmp_path
    )
    wait_for(lambda: written(tmp_path / "out") >= 5)
    commands = [" ".join(other.info["cmdline"] or ()) for other in psutil.process_iter(["cmdline"])]
    assert any("tls://127.0.0.1" in command and str(tmp_path) in command for command in commands)
    (only_job,) = slurm.jobs("--states=RUNNING")
    slurm.run("scancel", only_job, check=True)
    finish(process)
    assert_identical(tmp_path / "out", experiment.result)
    wait_for(lambda: not slurm.jobs())


def test_the_batch_script_resumes_a_cancelled_job(experiment, slurm, tmp_path):
    script = Path(__file__).parents[2] / "deploy/slurm.sh"
    settings = [f"{name}={value}" for name, value in SMALL_PARTS.items()]
    submit = "env", *settings, "sbatch", "--parsable", script, *experiment.command(tmp_path / "out")
    job = slurm.run(*submit, cwd=tmp_path, check=True).stdout.strip()
    wait_for(lambda: written(tmp_path / "out") >= 5)
    slurm.run("scancel", job, check=True)
    wait_for(lambda: not slurm.jobs())
    assert not (tmp_path / "out/_manifest.json").exists()
    job = slurm.run(*submit, cwd=tmp_path, check=True).stdout.strip()
    wait_for(lambda: not slurm.jobs())
    assert "Resuming" in (tmp_path / f"slurm-{job}.out").read_text()
    assert_identical(tmp_path / "out", experiment.result)
