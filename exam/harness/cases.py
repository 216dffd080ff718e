"""Reads the table of cases."""

from dataclasses import dataclass, field
from pathlib import Path

import tomllib


@dataclass(frozen=True, kw_only=True)
class Case:
    name: str
    what: str
    visible: str = "Ordinary spread: no fault."

    # The first takes the load. A gateway calls `upstream_route` of the others in turn.
    services: list[str]
    vendor: str = "vendor"
    upstream_route: str = ""
    # Environment variables, which the services read.
    settings: dict[str, float] = field(default_factory=dict)
    sampled: float = 1

    route: str
    warm_up_route: str = ""
    rate: float = 25
    has_rushes: bool = False
    # "stop", "kill worker", "neighbours", or a route of the last service to call.
    event: str = ""
    every_s: float = 4
    # For a case that needs a core to itself.
    runs_alone: bool = False

    # Entries of the log, each of which must cover the slowest requests' extra time.
    mechanisms: list[str]
    # The right causes, best first, and parts of the right stages' names.
    cause: list[str] = field(default_factory=list)
    stage: list[str] = field(default_factory=list)

    @property
    def is_healthy(self) -> bool:
        return not self.cause


_TABLE = tomllib.loads((Path(__file__).parent.parent / "cases.toml").read_text())
CASES = [Case(name=name, **fields) for name, fields in _TABLE.items()]
