"""Reading the results of attachment jobs."""

import base64


def bytes_of(fleet, session, file):
    if "base64" in file:
        return base64.b64decode(file["base64"])
    return (fleet.blobs / session.common["tenant"] / "blobs" / file["blob"][7:]).read_bytes()


def collected(fleet, session, result):
    return {file["name"]: bytes_of(fleet, session, file) for file in result["files"]}


def skipped(result):
    assert result["status"] == "completed" and not result["ok"]
    return {entry["name"]: entry["code"] for entry in result["skipped"]}
