"""The URLs of a session's servers."""

from collections.abc import Sequence
from typing import Literal

from ._connection import Scoped
from ._modes import M, operation
from .results import Port, Result

PortNumber = int | Literal["*"]


class Ports(Scoped[M]):
    """With `parallel`, a call neither waits for the session's queue nor holds it up."""

    @operation
    async def expose(
        self,
        port: PortNumber,
        *,
        public: bool = False,
        host: str | None = None,
        https_ports: Sequence[int] = (),
        key_id: str | None = None,
        seed: str | None = None,
        parallel: bool = False,
    ) -> Port:
        """Gives a port, or with "*" every port, a URL. Unless `public`, it needs its token."""
        fields = {
            "port": port,
            "public": public,
            "host": host,
            "key_id": key_id,
            "seed": seed,
            "https_ports": list(https_ports) or None,
        }
        result = await self._scope.run(Result, "port", op="expose", parallel=parallel, **fields)
        return Port.from_json(result.raw)

    @operation
    async def all(self, *, parallel: bool = False) -> list[Port]:
        """The exposed ports, sorted by number."""
        result = await self._scope.run(Result, "port", op="list", parallel=parallel)
        return [Port.from_json(raw) for raw in result.raw["ports"]]

    @operation
    async def close(self, port: PortNumber, *, parallel: bool = False) -> Result:
        """Ends the port's URL and its open connections. One that is not exposed gives a warning."""
        return await self._scope.run(Result, "port", op="close", port=port, parallel=parallel)
