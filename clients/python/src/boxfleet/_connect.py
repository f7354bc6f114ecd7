"""Chooses the way to the fleet, Kafka or a gateway, and makes the connection for it."""

import functools
import os
from typing import Any

from ._blobs import Blobs, open_store, store_location
from ._connection import Connection
from ._http_store import GatewayStore
from ._http_transport import HttpTransport
from ._settings import GatewaySettings, KafkaSettings, gateway_settings, kafka_settings, variables
from .errors import ConfigError


def make_connection(
    for_kafka: dict[str, Any], for_gateway: dict[str, Any], timeout_sec: float, patience_sec: float
) -> Connection:
    """Takes the client's arguments. They win over the variables, among which Kafka's win."""
    if not (timeout_sec > 0 and patience_sec > 0):
        raise ConfigError("kafka_timeout_sec and patience_sec must be above 0")
    brokers, blobs, url = for_kafka["brokers"], for_kafka.pop("blobs"), for_gateway["url"]
    env = variables(has_location=bool(brokers or blobs or url))
    has_only_url = "BOXFLEET_URL" in env and not (brokers or "BOXFLEET_BROKERS" in env)
    if url or for_gateway["api_key"] or has_only_url:
        if unusable := [name for name, value in {**for_kafka, "blobs": blobs}.items() if value]:
            raise ConfigError(f"{unusable[0]} is for Kafka, so leave it out to use a gateway")
        return _through_gateway(gateway_settings(env, timeout_sec, patience_sec, **for_gateway))
    settings = kafka_settings(env, timeout_sec, patience_sec, **for_kafka)
    location = store_location(os.fspath(blobs) if blobs else env.get("BOXFLEET_BLOBS"))
    return _over_kafka(settings, Blobs(location, functools.partial(open_store, location, env)))


def _through_gateway(settings: GatewaySettings) -> Connection:
    blobs = Blobs(settings.url, functools.partial(GatewayStore, settings))
    return Connection(functools.partial(HttpTransport, settings), blobs, settings.patience_sec)


def _over_kafka(settings: KafkaSettings, blobs: Blobs) -> Connection:
    try:
        from ._kafka_transport import KafkaTransport
    except ImportError as error:
        raise ConfigError(
            f"Kafka needs confluent-kafka ({error}): install it, or use a gateway's BOXFLEET_URL"
        ) from None
    return Connection(functools.partial(KafkaTransport, settings), blobs, settings.patience_sec)
