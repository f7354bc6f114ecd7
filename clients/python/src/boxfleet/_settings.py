"""The fleet's addresses: from arguments, or else from the variables that the CLI also reads."""

import os
import re
import string
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .errors import ConfigError

DEV_ENV = Path(".boxfleet/env")
KAFKA_PREFIX = "BOXFLEET_KAFKA_"
# Kubernetes makes such variables for a service that is named boxfleet-kafka.
SERVICE_LINK = re.compile(r"_PORT$|_PORT_[0-9]|_SERVICE_HOST$|_SERVICE_PORT_")


@dataclass(frozen=True)
class Settings:
    brokers: str
    jobs_topic: str
    control_topic: str
    results_topic: str
    reply_to: str
    kafka: Mapping[str, Any] = field(repr=False)
    kafka_timeout_sec: float
    patience_sec: float

    def __post_init__(self) -> None:
        if not self.brokers:
            raise ConfigError(
                "no brokers are known: set BOXFLEET_BROKERS, pass them to Fleet(), "
                "or start `boxfleet dev` in this directory"
            )
        if not self.reply_to.startswith(self.results_topic):
            raise ConfigError(f"reply_to must start with {self.results_topic}")
        if not (self.kafka_timeout_sec > 0 and self.patience_sec > 0):
            raise ConfigError("kafka_timeout_sec and patience_sec must be above 0")


def variables(*, has_location: bool) -> dict[str, str]:
    """The variables that are not empty. If nothing locates the fleet, also `boxfleet dev`'s."""
    found = {name: value for name, value in os.environ.items() if value}
    locators = {f"BOXFLEET_{name}" for name in ("BROKERS", "REDIS", "BLOBS", "CONFIG")}
    if not has_location and not locators & found.keys() and DEV_ENV.is_file():
        lines = DEV_ENV.read_text("utf-8").splitlines()
        found.update(line.partition("=")[::2] for line in lines)
    return found


def read_secret(path: str) -> str:
    try:
        return Path(path).read_text("utf-8-sig").rstrip(string.whitespace)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"the file {path} cannot be read: {error}") from None


def kafka_properties(env: Mapping[str, str], given: Mapping[str, Any]) -> dict[str, Any]:
    """librdkafka's properties. `NAME.file` names a file that holds the value of NAME."""
    from_env = [
        (name.removeprefix(KAFKA_PREFIX).lower().replace("_", ".").replace("..", "_"), value)
        for name, value in env.items()
        if name.startswith(KAFKA_PREFIX) and not SERVICE_LINK.search(name)
    ]
    properties = {}
    for name, value in [*from_env, *given.items()]:
        if name.endswith(".file") and not name.startswith("sasl.oauthbearer.assertion."):
            name, value = name.removesuffix(".file"), read_secret(value)
        properties[name] = value
    return properties
