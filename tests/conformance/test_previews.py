import contextlib
import hashlib

from harness.previews import Bridge, Preview, preview_settings, read_all, serve_previews

# The host's busybox, where the sandbox has the host's programs.
SERVE = "exec $(command -v httpd || echo busybox httpd) -f -p 127.0.0.1:8000 -h /workspace"


def test_a_port_of_a_sandbox_without_a_network(new_fleet, site):
    with contextlib.ExitStack() as stack:
        options = preview_settings()
        if site.enter:
            bridge = stack.enter_context(contextlib.closing(Bridge(site.server)))
            options["tunnel_listen"] = f"127.0.0.1:{bridge.port}"
        fleet = new_fleet(workers=1, **options)
        session = fleet.session()
        digest = session.sh("head -c 8000000 /dev/urandom | tee big | sha256sum").split()[0]
        session.spawn("web", SERVE)
        app = Preview(serve_previews(fleet), session, 8000).await_server()
        assert hashlib.sha256(app.request("/big").body).hexdigest() == digest
        assert app.request("/big", token=None).status == 403

        _, link = app.upgrade()
        link.sendall(b"GET /missing HTTP/1.0\r\n\r\n")
        assert b" 404 " in read_all(link)
