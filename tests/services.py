"""Real programs for the tests, all on loopback."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress

import pytest


def unavailable(what):
    """Skip a test, naming what it lacks; where every service is promised, fail it."""
    (pytest.fail if os.environ.get("CELLPOST_REQUIRE_SERVICES") else pytest.skip)(f"needs {what}")


def need(program):
    """The path of a program that the test cannot do without."""
    return shutil.which(program) or unavailable(program)


def need_root():
    if os.geteuid() != 0:
        unavailable("root")


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Minio:
    USER, SECRET = "test-access-key", "test-secret-key"

    def __init__(self, folder):
        self.program, self.folder, self.address = need("minio"), folder, f"127.0.0.1:{free_port()}"
        self.environment = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": self.USER,
            "AWS_SECRET_ACCESS_KEY": self.SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://{self.address}",
        }

    def start(self):
        settings = {"MINIO_ROOT_USER": self.USER, "MINIO_ROOT_PASSWORD": self.SECRET}
        settings |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
        options = ["--quiet", "--address", self.address, "--certs-dir", self.folder / "certs"]
        command = [self.program, "server", *options, self.folder / "data"]
        self.process = subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL)
        wait_for(self._ready)

    def _ready(self):
        with suppress(OSError), urllib.request.urlopen(f"http://{self.address}/minio/health/cluster", timeout=2):
            return True

    def publish(self, bucket):
        """Let anyone read a bucket."""
        resources = [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"]
        rule = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"], "Resource": resources}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{self.USER}:{self.SECRET}"]
        digest = f"x-amz-content-sha256: {hashlib.sha256(policy.encode()).hexdigest()}"
        request = ["-X", "PUT", "-H", digest, "--data-binary", policy, f"http://{self.address}/{bucket}?policy="]
        subprocess.run([need("curl"), "--silent", "--fail-with-body", *signed, *request], check=True)

    def stop(self):
        self.process.kill()
        self.process.wait()


class Slurm:
    """One node, in a network namespace of its own that has only loopback."""

    def __init__(self, folder):
        for program in ("ip", "munged", "mungekey", "slurmctld", "slurmd", "sbatch"):
            need(program)
        need_root()
        self.folder, self.namespace, self.daemons = folder, f"cellpost-{os.getpid()}", []
        self.prefix = ["ip", "netns", "exec", self.namespace, "env", f"SLURM_CONF={folder}/slurm.conf"]

    def run(self, *command, check=False, **options):
        command = [*self.prefix, *map(str, command)]
        return subprocess.run(command, capture_output=True, text=True, check=check, **options)

    def start(self):
        folder, host = self.folder, socket.gethostname().partition(".")[0]
        settings = f"""
            ClusterName=test
            SlurmctldHost={host}(127.0.0.1)
            CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
            SlurmUser=root
            AuthInfo=socket={folder}/munge.sock
            StateSaveLocation={folder}/state
            SlurmdSpoolDir={folder}/spool
            SlurmctldPidFile={folder}/slurmctld.pid
            SlurmdPidFile={folder}/slurmd.pid
            ProctrackType=proctrack/linuxproc
            TaskPlugin=task/none
            MpiDefault=none
            SelectType=select/cons_tres
            SelectTypeParameters=CR_CPU
            SlurmdParameters=config_overrides
            NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=32000
            PartitionName=test Nodes=ALL Default=YES State=UP
        """
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text("\n".join(line.strip() for line in settings.splitlines()))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        for name in ("state", "spool"):
            (folder / name).mkdir()
        subprocess.run(["ip", "netns", "add", self.namespace], check=True)
        self.run("ip", "link", "set", "lo", "up", check=True)
        self.run("ip", "addr", "add", "127.0.0.2/8", "dev", "lo", check=True)  # name look-ups fail without a second
        self.run("mungekey", "-c", "-k", folder / "munge.key", check=True)
        files = {"key-file": "munge.key", "socket": "munge.sock", "pid-file": "munged.pid", "seed-file": "munge.seed"}
        self._daemon("munged", "-F", *(f"--{option}={folder / name}" for option, name in files.items()))
        wait_for((folder / "munge.sock").exists)
        self._daemon("slurmctld", "-D", "-c")
        self._daemon("slurmd", "-D")
        wait_for(lambda: "idle" in self.run("sinfo", "-h", "-o", "%T").stdout.split())

    def _daemon(self, *command):
        with (self.folder / f"{command[0]}.log").open("w") as log:
            self.daemons.append(subprocess.Popen([*self.prefix, *command], stdout=log, stderr=log))

    def jobs(self, *options):
        return self.run("squeue", "-h", "-o", "%i", *options).stdout.split()

    def stop(self):
        if len(self.daemons) == 3:
            self.run("scancel", "--user=root")
            wait_for(lambda: not self.jobs())
        for daemon in reversed(self.daemons):
            daemon.terminate()
            daemon.wait()
        subprocess.run(["ip", "netns", "del", self.namespace], check=False)
