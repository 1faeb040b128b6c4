import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml
from services import need

DEPLOY = Path(__file__).parents[2] / "deploy"


def compose(**environment):
    command = [
        need("docker-compose"),
        "-f",
        DEPLOY / "compose.yaml",
        "--profile",
        "client",
        "config",
        "--format",
        "json",
    ]
    return subprocess.run(command, env={"PATH": os.environ["PATH"], **environment}, capture_output=True, check=False)


def test_compose_has_no_default_password():
    refused = compose(MINIO_ROOT_USER="someone")
    assert refused.returncode and b"choose a password" in refused.stderr


def test_compose_publishes_only_the_store_and_only_on_loopback():
    stack = json.loads(compose(MINIO_ROOT_USER="someone", MINIO_ROOT_PASSWORD="chosen by them").stdout)
    ports = {
        (name, port["host_ip"]) for name, service in stack["services"].items() for port in service.get("ports", ())
    }
    assert ports == {("minio", "127.0.0.1")}
    assert all(stack["networks"][name].get("internal") for name in stack["services"]["scheduler"]["networks"])


@pytest.mark.parametrize("name", ["cluster.yaml", "job.yaml"])
def test_kubernetes_resources_are_valid_and_private(name):
    file = DEPLOY / "kubernetes" / name
    subprocess.run(["kubernetes-validate", "--strict", file], check=True)
    for resource in yaml.safe_load_all(file.read_text()):
        assert resource["kind"] not in ("Ingress", "Secret")
        assert resource["kind"] != "Service" or resource["spec"]["type"] == "ClusterIP"
