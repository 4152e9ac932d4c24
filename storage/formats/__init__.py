"""Other tools' logs, in and out.

Each reader yields `Chunk`s of a file's own columns. `rows` gives those one vocabulary, `staging` sorts them
by episode beyond memory, `stitch` orders and checks each episode, and `assemble` makes a `Batch` of them.
"""
