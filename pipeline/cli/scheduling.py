"""`watch`, `submit` and `status`."""

from .common import Commands

COMMANDS: Commands = {}
