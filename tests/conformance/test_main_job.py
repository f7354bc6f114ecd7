import base64

import pytest

from harness.client import expect_ok
from harness.util import b64

pytestmark = pytest.mark.both_builds

WRITE_SKILL = r"""
mkdir -p report/scripts report/data
cat > report/SKILL.md <<'END'
---
name: report
description: Sums the sales of a CSV file.
---
Run scripts/total.sh.
END
printf EUR > report/data/currency
cat > report/scripts/total.sh <<'END'
#!/bin/sh
total=$(awk -F, 'NR > 1 { sum += $2 } END { print sum }' "$1")
echo "$total $(cat data/currency)" > "$2/total.txt"
END
"""


def test_from_a_command_to_a_skill_on_another_worker(new_fleet):
    fleet = new_fleet()
    first, second = fleet.session(), fleet.session()
    opening = first.exec("echo $((6 * 7))")
    assert (opening["stdout"], opening["sandbox_state"]) == ("42\n", "created")
    sandbox = fleet.session_record(first)["sandbox"]

    first.sh(WRITE_SKILL)
    info = expect_ok(first.register({"path": "/workspace/report"}))["skill_info"]
    assert (info["name"], info["file_count"]) == ("report", 3)
    active = expect_ok(first.activate("report"))
    assert active["mount_path"] == "/workspace/.skills/report"
    assert active["instructions"] == "Run scripts/total.sh.\n"

    def total_of(session, csv):
        turn = expect_ok(session.put("t1", [{"name": "sales.csv", "base64": b64(csv)}]))
        session.sh(f"scripts/total.sh {turn['files'][0]['path']} {turn['outbox']}", skill="report")
        [file] = expect_ok(session.collect("t1"))["files"]
        assert file["name"] == "total.txt"
        return base64.b64decode(file["base64"])

    assert total_of(first, "item,amount\na,40\nb,2\n") == b"42 EUR\n"
    record = fleet.session_record(first)
    assert record["sandbox"] == sandbox
    assert record["mount_signature"] == record["staged_signature"] == active["mount_signature"]

    elsewhere = expect_ok(second.activate("report"))
    assert elsewhere["worker"] != opening["worker"]
    assert elsewhere["skill_info"] == info
    assert total_of(second, "item,amount\nc,7\n") == b"7 EUR\n"
    assert fleet.redis.hgetall("bf:skills:default") == {"report": info["digest"]}
