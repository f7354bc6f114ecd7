import contextlib
import signal
import subprocess

from harness.util import BOXFLEET, clean_env, descendants, is_running, wait_for


def dev_variables(folder):
    """The env file of the `boxfleet dev` that runs there."""
    lines = (folder / ".boxfleet/env").read_text().splitlines()
    return dict(line.split("=", 1) for line in lines)


@contextlib.contextmanager
def dev(folder, *args, program=BOXFLEET, wrapper=()):
    """Runs `boxfleet dev` in a directory. On leaving, checks that it leaves nothing running."""
    log = folder / "dev.log"
    with log.open("w") as out:
        process = subprocess.Popen(
            [*wrapper, program, "dev", *args], cwd=folder, stdout=out, stderr=out, env=clean_env()
        )
    try:
        wait_for(lambda: "is ready" in log.read_text() or process.poll() is not None, "the fleet")
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        everything = descendants(process.pid)
        process.send_signal(signal.SIGINT)
        process.wait(60)
    assert process.returncode == 0 and "Sanitizer" not in log.read_text(), log.read_text()
    assert not any(map(is_running, everything))
    assert not (folder / ".boxfleet/env").exists()
