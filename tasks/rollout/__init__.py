"""Running policies in environments and recording what happens."""
