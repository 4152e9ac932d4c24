"""`import` and `export`."""

from .common import Commands

COMMANDS: Commands = {}
