"""The port job."""

import pytest
from boxfleet import errors


def test_ports_are_exposed_listed_and_closed(session):
    web, every = session.ports.expose(8000, host="localhost:{port}"), session.ports.expose("*")
    assert (web.port, web.public, web.host) == (8000, False, "localhost:{port}")
    assert web.url == f"{web.origin}/?boxfleet_token={web.token}" and web.token not in repr(web)
    assert (every.port, every.host) == ("*", None) and "{port}" in every.origin
    assert session.ports.all(parallel=True) == [every, web]
    assert session.ports.close("*").warnings == ()
    assert session.ports.close("*").warnings == ("port * was not exposed",)
    assert session.ports.all() == [web]
    with pytest.raises(errors.PermissionDenied, match="public_ports"):
        session.ports.expose(80, public=True)
    with pytest.raises(errors.InvalidJob, match="65535"):
        session.ports.expose(70000)
