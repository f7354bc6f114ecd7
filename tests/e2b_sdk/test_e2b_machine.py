"""The shipped profile, on an image that has no such user."""

from harness.client import expect_ok


def test_a_login_shell_is_silent_and_finds_the_programs_of_the_sandbox(e2b):
    session = e2b.fleet.session(profile="e2b", tenant=e2b.tenant)
    script = """
        cd; id; pwd; sudo whoami
        python -c 'import os, pwd; print(pwd.getpwuid(os.getuid()).pw_dir)'
        mkdir -p .local/bin; ln -s /bin/echo .local/bin/mine; mine installed
        touch /code/a /usr/local/b /usr/local/bin/c; stat -c '%U %a' /code/a .local
    """
    result = expect_ok(session.run("exec", argv=["/bin/bash", "-l", "-c", script]))
    assert result["stderr"] == ""
    assert result["stdout"].splitlines() == [
        "uid=1000(user) gid=1000(user) groups=1000(user)",
        *("/home/user", "root", "/home/user", "installed", "user 644", "user 755"),
    ]
    session.op("close")
