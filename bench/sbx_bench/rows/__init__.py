"""Every row, in the order of the report."""

from . import (
    agent_commands,
    agent_files,
    clients,
    commands,
    files,
    footprint,
    grant,
    images,
    network,
    pool,
    proxy,
    tasks,
)

GROUPS = ("table", "tasks", "images", "network", "grant", "agent", "routes")
_MODULES = (
    commands,
    pool,
    files,
    footprint,
    tasks,
    images,
    network,
    grant,
    agent_commands,
    agent_files,
    proxy,
    clients,
)

ROWS = sorted((row for module in _MODULES for row in module.ROWS), key=lambda row: GROUPS.index(row.group))
