"""From any format's rows to episodes.

`normalize` gives the rows one vocabulary, `external_sort` sorts them by episode beyond memory, `stitch` orders and
checks each episode, and `assemble` makes a `Batch` of them. `doubts` looks for signs that a log was misread.
"""
