import pickle

import pytest
from running import assert_identical, finish, run, start
from services import wait_for

import cellpost
from cellpost_io.storage import Location


def upload(experiment, bucket):
    source = Location.of(f"{bucket}/molecules.parquet")
    source.write((experiment.folder / "molecules.parquet").read_bytes())
    return source


def test_workers_read_and_write_a_bucket_and_no_credential_is_stored(experiment, s3, minio):
    source = upload(experiment, s3)
    printed = run(*experiment.command(f"{s3}/out", source), "--cluster", "local", "--workers", 2)
    assert_identical(f"{s3}/out", experiment.result)
    cellpost.report(f"{s3}/out")
    stored = [file.read().to_pybytes() for file in Location.of(f"{s3}/out").files()]
    for content in (printed.encode(), pickle.dumps(source), *stored):
        assert minio.SECRET.encode() not in content and minio.USER.encode() not in content
    assert not Location.of(f"{s3}/out/_work").exists()


def test_a_run_survives_a_restart_of_the_store(experiment, s3, minio):
    command = experiment.command(f"{s3}/out", upload(experiment, s3))
    process = start(*command)
    wait_for(lambda: len(Location.of(f"{s3}/out/expression").files()) >= 5)
    minio.stop()
    try:
        printed = finish(process, status=1)
    finally:
        minio.start()
    assert "same command again" in printed and "Traceback" not in printed
    assert "Resuming" in run(*command)
    assert_identical(f"{s3}/out", experiment.result)


def test_a_public_bucket_is_read_without_credentials(quantify, s3, minio, monkeypatch):
    expected = quantify(f"{s3}/out").matrix()
    minio.publish(s3.removeprefix("s3://"))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    public = cellpost.open(f"{s3}/out?anonymous=true&endpoint_override=http://{minio.address}")
    assert (public.matrix() == expected).all()


@pytest.mark.parametrize(
    "address", ["s3://key:se/cret@bucket/out", "gs://bucket/out?token=cret", "abfs://c@a/x?sig=cret"]
)
def test_an_address_with_a_credential_is_refused_without_repeating_it(address):
    with pytest.raises(cellpost.InputError, match="environment") as refusal:
        Location.of(address)
    assert "cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("address", "kind", "path"),
    [
        ("gs://bucket/a b/c?anonymous=true&endpoint_override=127.0.0.1:9", "gcs", "bucket/a b/c"),
        ("abfs://box@account.dfs.core.windows.net/a/c?endpoint_override=127.0.0.1:9", "abfs", "box/a/c"),
    ],
)
def test_other_stores_resolve_to_their_file_systems(address, kind, path):
    location = Location.of(address)
    assert (location.filesystem.type_name, location.path) == (kind, path)
