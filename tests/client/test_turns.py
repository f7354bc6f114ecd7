"""Files into a turn and out of it."""

import contextlib
import dataclasses
import hashlib
import os

import pytest
from boxfleet import Attachment, Blob, Url, errors

from client.support import connect, kafka_only
from harness.util import unique
from harness.web import Web

LARGE = os.urandom(3 << 20)


def echo(session, *attachments):
    turn = session.turn(attachments=attachments)
    session.exec(["cp", "-r", f"{turn.inbox}/.", turn.outbox], check=True)
    return turn.collect()


def test_every_kind_of_attachment_makes_the_round_trip(fleet, client, tmp_path):
    (tmp_path / "small.txt").write_text("small")
    (tmp_path / "large.bin").write_bytes(LARGE)
    (tmp_path / os.fsdecode(b"\xff.txt")).write_text("odd")
    blob = fleet.cli("blob", "put", tmp_path / "small.txt").stdout.strip()
    with contextlib.closing(Web(lambda request: request.reply(body=b"fetched"))) as web:
        collected = echo(
            client.session(unique()),
            *tmp_path.iterdir(),
            Attachment(b"", "empty"),
            Attachment(Blob(blob), "stored"),
            Url(f"{web.url}/web.txt"),
        )
    expected = {"small.txt": b"small", "large.bin": LARGE, "\ufffd.txt": b"odd", "empty": b""}
    expected |= {"stored": b"small", "web.txt": b"fetched"}
    assert {path.name: path.read_bytes() for path in collected.save(tmp_path / "a/b")} == expected
    assert {file.name: collected.read(file) for file in collected} == expected
    assert sorted(os.listdir(tmp_path / "a/b")) == sorted(expected)


def test_small_files_that_add_up_go_through_the_store(session):
    files = {f"f{n}": os.urandom(200_000) for n in range(50)}
    collected = echo(session, *(Attachment(data, name) for name, data in files.items()))
    assert {name: collected.read(name) for name in files} == files


def test_more_files_than_a_result_can_list(session):
    turn = session.turn()
    session.exec(f"cd {turn.outbox}; seq -f '%0200g' 2500 | xargs touch", check=True)
    collected = turn.collect()
    assert "result_blob" in collected.result.raw
    assert (len(collected), collected.skipped, collected.result.ok) == (2500, (), True)
    assert collected.read(collected.files[-1]) == b""


def test_a_turn_is_taken_up_again_and_purged(session):
    session.turn(7, attachments=[Attachment(b"1", "one")])
    turn = session.turn(7, append=True, attachments=[Attachment(b"2", "two")])
    assert session.exec(["ls", turn.inbox]).stdout == "one\ntwo\n"
    assert turn.files[0].path in turn.note
    assert session.purge_turns() == 1


def test_what_is_skipped_is_listed_and_logged(session, caplog):
    turn = session.turn(attachments=[Attachment(Blob("sha256:" + "0" * 64), "gone")])
    assert [(skip.name, skip.code) for skip in turn.skipped] == [("gone", "not_found")]
    session.exec(f"cd {turn.outbox}; echo 12345 > long")
    assert [skip.code for skip in turn.collect(max_file_bytes=2).skipped] == ["max_file_bytes"]
    assert "'gone'" in caplog.text and "'long'" in caplog.text


def test_wrong_attachments(session, tmp_path):
    with pytest.raises(TypeError, match="must be a list"):
        session.turn(attachments="sales.csv")
    with pytest.raises(FileNotFoundError):
        session.turn(attachments=[tmp_path / "nothing"])
    with pytest.raises(ValueError, match="is a directory"):
        session.turn(attachments=[Attachment(tmp_path, "name")])


@pytest.mark.parametrize("name", ["../x", "a/../../x", "{outside}/x", "link/x", "..", "", "a\0"])
def test_save_stays_in_its_folder_and_saves_the_rest(session, tmp_path, name):
    folder, outside = tmp_path / "out", tmp_path / "outside"
    folder.mkdir()
    outside.mkdir()
    (folder / "link").symlink_to(outside)
    (folder / "good").symlink_to(outside / "x")
    collected = echo(session, Attachment(b"data", "good"))
    [good] = collected.files
    collected.files = (dataclasses.replace(good, name=name.format(outside=outside)), good)
    with pytest.raises(errors.BlobError, match="1 of the files"):
        collected.save(folder)
    assert (folder / "good").read_bytes() == b"data"
    assert sorted(os.listdir(tmp_path)) == ["out", "outside"] and not os.listdir(outside)


def test_a_damaged_blob_is_not_saved(fleet, session, tmp_path):
    collected = echo(session, Attachment(LARGE, "large"))
    stored = fleet.blobs / collected.result.tenant / "blobs" / hashlib.sha256(LARGE).hexdigest()
    stored.write_bytes(LARGE[:-1])
    with pytest.raises(errors.BlobError, match="damaged"):
        collected.save(tmp_path)
    assert not os.listdir(tmp_path)


@kafka_only
def test_only_large_files_need_the_store(fleet, tmp_path):
    with connect(fleet, blobs=None) as client:
        session = client.session(unique())
        assert echo(session, Attachment(b"small", "a")).read("a") == b"small"
        with pytest.raises(errors.ConfigError, match="BOXFLEET_BLOBS"):
            echo(session, Attachment(LARGE))
    with (
        connect(fleet, blobs=tmp_path / "wrong") as client,
        pytest.raises(errors.BlobError, match="wrong"),
    ):
        echo(client.session("s"), Attachment(LARGE))


def test_a_store_in_s3(new_fleet, place, monkeypatch, transport):
    fleet = new_fleet(workers=1, blobs=place.url, env=place.env)
    for name, value in place.env.items():
        monkeypatch.setenv(name, value)
    data = os.urandom(9 << 20)  # in parts
    with connect(fleet) as client:
        assert echo(client.session("s"), Attachment(data, "a")).read("a") == data
    if transport == "http":
        return  # the rest is about the client's own access to S3
    with connect(fleet, blobs=None) as client:
        stored = Blob(f"sha256:{hashlib.sha256(data).hexdigest()}")
        assert echo(client.session("s"), Attachment(stored, "a")).read("a") == data  # by its URL
    monkeypatch.setenv("BOXFLEET_S3_ENDPOINT", f"http://127.0.0.1:{place.s3.port}")
    monkeypatch.setenv("BOXFLEET_S3_ACCESS_KEY_ID", "wrong")
    monkeypatch.setenv("BOXFLEET_S3_SECRET_ACCESS_KEY", "wrong")
    with connect(fleet) as client, pytest.raises(errors.BlobError, match="InvalidAccessKeyId"):
        echo(client.session("s"), Attachment(LARGE))
