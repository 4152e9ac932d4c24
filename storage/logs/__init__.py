"""Other tools' logs, in and out.

A reader in `formats` yields `Chunk`s of a file's own columns, and `ingest` makes episodes of them.
"""
