"""Describes a session's sandbox to a model. It says only what the fleet has reported."""

from .results import SessionStatus

MAX_NAMED_HOSTS = 50


def describe_sandbox(status: SessionStatus) -> str:
    image = f", from the image {status.image}" if status.image else ""
    sentences = [
        f"You have a Linux sandbox{image}. Commands and relative paths start in /workspace.",
        _files(status),
        _network(status),
        _limits(status),
    ]
    return " ".join(sentence for sentence in sentences if sentence)


def _files(status: SessionStatus) -> str:
    if status.root:
        return (
            "Files last for the whole conversation, wherever you write them. You can be root: "
            "sudo needs no password, and packages that you install with it last too."
        )
    lasting = "Files in /workspace and /tmp last for the whole conversation."
    if "root" not in status.raw:
        return lasting
    return (
        f"{lasting} You are not root and cannot use sudo, so keep what you write or install in "
        "those two directories."
    )


def _network(status: SessionStatus) -> str:
    if status.network is None:
        return ""
    if status.network == "open":
        return "You have network access."
    hosts = [] if isinstance(status.network, str) else list(status.network.get("allow", ()))
    if not hosts:
        return "There is no network but localhost, so nothing can be downloaded."
    if len(hosts) > MAX_NAMED_HOSTS:
        hosts[MAX_NAMED_HOSTS:] = [f"and {len(hosts) - MAX_NAMED_HOSTS} more"]
    return (
        "Apart from localhost, you can reach only these hosts, through the proxy that http_proxy "
        f"and https_proxy name: {', '.join(hosts)}."
    )


def _limits(status: SessionStatus) -> str:
    limits = [
        (status.cpus, "CPU core" if status.cpus == 1 else "CPU cores"),
        (status.memory_mb, "MiB of memory"),
        (status.pids, "processes and threads"),
        (status.workspace_mb, "MiB of files"),
        (status.max_timeout_sec, "seconds as a command's timeout"),
    ]
    known = [f"{amount:.10g} {unit}" for amount, unit in limits if amount]
    return f"The limits are: {', '.join(known)}." if known else ""
