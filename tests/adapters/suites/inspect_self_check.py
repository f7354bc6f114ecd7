"""Inspect's own checks of a sandbox provider, each in a new sandbox."""

import pytest
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv
from inspect_ai.util._sandbox.self_check import *  # noqa: F403


@pytest.fixture
async def sandbox_env():
    provider = registry_find_sandboxenv("boxfleet")
    environments = await provider.sample_init("self_check", None, {})
    yield environments["default"]
    await provider.sample_cleanup("self_check", None, environments, False)
