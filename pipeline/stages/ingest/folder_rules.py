"""Which of a folder's files are logs. The rules see only names, so they hold alike on a disk and on S3."""

import re
from collections.abc import Collection, Iterable, Sequence

from ....storage.errors import InputError
from ....storage.logs.formats.table import format_by_name, rotation_of
from ....storage.names import natural_order

# What marks a table whose folder keeps the files of its earlier versions, and how to read its current rows.
VERSIONED_TABLES = {
    "_delta_log": ("a Delta Lake", "`deltalake.DeltaTable(path).to_pyarrow_table()`"),
    ".hoodie": ("a Hudi", "Spark"),
    "metadata": ("an Iceberg", "PyIceberg's `table.scan().to_arrow()`"),
}
_NO_ROWS = (".tmp", ".temp", ".part", ".partial", ".crc", ".lock", ".swp", ".md5", ".sha1", ".sha256", ".sig", "~")
_DOCUMENTS = re.compile(r"[A-Z_-]+|\w*file|readme|license|notes|checkpoint|latest")


def table_root(folder: str) -> str:
    """Where the table would begin that this folder is a part of."""
    return re.sub(r"(?:(?:^|[/\\])data)?(?:[/\\][^/\\=]+=[^/\\]*)*$", "", folder)


def refuse_versioned_table(where: str, root: str, marker: str, names: Iterable[str]) -> None:
    """`names` are those of the files in the folder `marker` of `root`."""
    if marker == "metadata" and not any(re.search(r"\.metadata\.json(\.gz)?$", name) for name in names):
        return
    kind, reader = VERSIONED_TABLES[marker]
    raise InputError(
        f"{where}: {root} is {kind} table, whose folder keeps deleted and replaced rows beside the current ones. "
        f"Read it with {reader}, and save that as Parquet in another folder, or give it to `rollbook.from_dataframe`. "
        "A list of the current version's files also serves as `path`, if no rows were deleted in place."
    )


def among_logs(paths: Sequence[str], any_name: bool) -> list[str]:
    """Those of a folder's files that count as logs."""
    if any_name:
        return list(paths)
    formats = {path: known for path in paths if (known := format_by_name(path))}
    return [path for path, known in formats.items() if not known.yields] or list(formats)


def may_hold_rows(others: Iterable[str], logs: Collection[str]) -> list[str]:
    """Those of a folder's other files that have no ending, or are named as its logs are, apart from their numbers."""
    if not (others := [path for path in others if not path.endswith(_NO_ROWS)]):
        return []
    endings = {re.sub(r"\d+", "0", _own_name(path)) for path in logs}
    stems = {stem for name in endings if "0" in (stem := name.partition(".")[0])}

    def is_alike(name: str) -> bool:
        if "." not in name:
            return not _DOCUMENTS.fullmatch(name)
        plain = re.sub(r"\d+", "0", name)
        is_table = re.search(r"\.(txt|log|dat|orc|avro|gz|xz|lz4|bz2|zst|snappy)$", name)
        return plain.rpartition(".")[0] in endings or bool(is_table and plain.partition(".")[0] in stems)

    return [path for path in others if is_alike(_own_name(path))]


def rotated_copies(others: Iterable[str], logs: Collection[str]) -> list[str]:
    """Those that are earlier parts of one of the logs."""
    return [path for path in others if path not in logs and rotation_of(path)[0] in logs]


def log_order(name: str) -> tuple[object, ...]:
    """`part-2` comes before `part-10`, and a rotated log's parts go from the oldest to the one in use."""
    current, mark = rotation_of(name)
    is_counted = mark.isdecimal() and len(mark) < len("202611")
    return natural_order(current), not mark, -int(mark) if is_counted else 0, mark


def _own_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]
