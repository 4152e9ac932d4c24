"""`compare`, `report`, `replay` and `init`."""

from .common import Commands

COMMANDS: Commands = {}
