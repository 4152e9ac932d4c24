"""`demo`."""

from .common import Commands

COMMANDS: Commands = {}
