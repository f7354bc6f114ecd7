"""How a client finds its fleet."""

import boxfleet
import pytest
from boxfleet import errors
from boxfleet._settings import kafka_properties

from client.support import assert_is_free, connect, kafka_only
from harness.util import unique

pytestmark = kafka_only


def test_kafka_properties_come_from_variables_files_and_arguments(tmp_path):
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfs3cret \r\n")
    env = {
        "BOXFLEET_KAFKA_SECURITY_PROTOCOL": "sasl_ssl",
        "BOXFLEET_KAFKA_SASL_PASSWORD_FILE": str(tmp_path / "password"),
        "BOXFLEET_KAFKA_LOG__LEVEL": "3",
        "BOXFLEET_KAFKA_CLIENT_ID": "variable",
        "BOXFLEET_KAFKA_PORT_9092_TCP": "tcp://127.0.0.1:9092",
    }
    assert kafka_properties(env, {"client.id": "argument"}) == {
        "security.protocol": "sasl_ssl",
        "sasl.password": "s3cret",
        "log_level": "3",
        "client.id": "argument",
    }


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"reply_to": "mine"}, "reply_to must start with"),
        ({"blobs": "gs://bucket"}, "a directory or an s3:// URL"),
        ({"patience_sec": 0}, "above 0"),
        ({"kafka": {"sasl.pasword": "x"}}, "sasl.pasword"),
        ({"kafka": {"sasl.password.file": "/nothing"}}, "/nothing cannot be read"),
    ],
)
def test_a_wrong_setting_is_named(fleet, options, cause):
    with pytest.raises(errors.ConfigError, match=cause), connect(fleet, **options):
        pass


def test_topics_that_are_bound_to_a_tenant(new_fleet):
    """The client is not told the tenant, which blobs need, and there is no control topic."""
    topics = {f"{name}_topic": unique(name) for name in ("jobs", "results")}
    fleet = new_fleet(workers=1, tenants={"acme": topics})
    with boxfleet.Fleet(fleet.brokers, blobs=fleet.blobs, **topics) as client:
        session = client.session("s")
        turn = session.turn(attachments=[boxfleet.Attachment(bytes(1 << 20), "large")])
        assert (turn.result.tenant, turn.result.ok) == ("acme", True)
        for _ in session.stream("echo begun; sleep 1000", timeout_sec=1000):
            break
        assert_is_free(session)


def test_no_brokers(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(errors.ConfigError, match="BOXFLEET_BROKERS"):
        boxfleet.Fleet()
