"""`verify` and `prune`."""

from .common import Commands

COMMANDS: Commands = {}
