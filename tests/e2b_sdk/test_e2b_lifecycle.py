"""Creating, connecting to and ending sandboxes."""

from e2b import Sandbox


def test_a_sandbox_is_a_session(e2b):
    made = Sandbox.create(envs={"A": "b"})
    assert e2b.session_of(made).exec("echo $A")["stdout"] == "b\n"
    assert made.kill()
