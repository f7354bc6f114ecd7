"""One complete turn: a skill and an attachment go in, and a chart comes out as out/chart.svg.

Start `boxfleet dev` in this directory, or set BOXFLEET_URL and BOXFLEET_API_KEY, or
BOXFLEET_BROKERS and BOXFLEET_BLOBS.
"""

from pathlib import Path

from boxfleet import Fleet

HERE = Path(__file__).parent

with Fleet() as fleet:
    session = fleet.session("chat-42")
    session.activate(fleet.register(HERE / "skills/report", replace=True))
    turn = session.turn(attachments=[HERE / "sales.csv"])
    command = ["python3", "scripts/chart.py", f"{turn.inbox}/sales.csv", turn.outbox]
    print(session.exec(command, skill="report", check=True).stdout, end="")
    for path in turn.collect().save("out"):
        print("saved", path)
