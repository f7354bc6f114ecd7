import base64

from conformance.test_main_job import WRITE_SKILL
from harness.client import Session, expect_ok
from harness.util import b64, unique


def run_main_job(client):
    """One session writes a skill, and it and another run that on an attachment."""
    tenant = unique("t")
    author, other = Session(client, tenant=tenant), Session(client, tenant=tenant)
    author.sh(WRITE_SKILL)
    expect_ok(author.register({"path": "/workspace/report"}))
    for session, amount in ((author, 40), (other, 5)):
        expect_ok(session.activate("report"))
        sales = {"name": "sales.csv", "base64": b64(f"item,amount\na,{amount}\nb,2\n")}
        turn = expect_ok(session.put("t1", [sales]))
        session.sh(f"scripts/total.sh {turn['files'][0]['path']} {turn['outbox']}", skill="report")
        [total] = expect_ok(session.collect("t1"))["files"]
        assert base64.b64decode(total["base64"]).decode() == f"{amount + 2} EUR\n"
    return author, other
