import os
import sys
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import settings
from pyarrow import fs
from services import Minio, Slurm

os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    server = Minio(tmp_path_factory.mktemp("minio"))
    server.start()
    yield server
    server.stop()


@pytest.fixture
def s3(minio, monkeypatch):
    """The URI of an empty bucket, with its endpoint and credentials in the environment."""
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    bucket = f"bucket-{uuid.uuid4().hex}"
    endpoint = minio.environment["AWS_ENDPOINT_URL"]
    fs.S3FileSystem(region="us-east-1", endpoint_override=endpoint, allow_bucket_creation=True).create_dir(bucket)
    return f"s3://{bucket}"


@pytest.fixture(scope="session")
def slurm():
    # MUNGE insists that everyone can enter each folder above its socket, which pytest's folders forbid.
    with tempfile.TemporaryDirectory() as folder:
        node = Slurm(Path(folder))
        try:
            node.start()
            yield node
        finally:
            node.stop()
