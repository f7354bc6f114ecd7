"""URL sources over https."""

import functools
import http.server
import ssl
import subprocess
import threading

from harness.client import expect_ok


def test_a_server_is_trusted_only_through_its_authority(new_fleet, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True
    )
    (tmp_path / "a.txt").write_text("hello")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        files = [{"url": f"https://127.0.0.1:{server.server_port}/a.txt"}]
        wary, trusting = (
            new_fleet(workers=1, url_allow="127.0.0.1", env={"SSL_CERT_FILE": bundle}).session()
            for bundle in ("", str(cert))
        )
        assert "certificate" in wary.put(1, files)["skipped"][0]["reason"]
        expect_ok(trusting.put(1, files))
        assert trusting.sh("cat inbox/1/a.txt") == "hello"
        server.shutdown()
