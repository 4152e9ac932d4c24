"""The log formats, and how a file's is recognized. Importing this loads no table library."""

import pkgutil
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from ..source import Chunk, LogFile, Settings

Read: TypeAlias = Callable[[LogFile, Settings], Iterator[Chunk]]

COMPRESSIONS = (".gz", ".bz2", ".zst")
_HEAD_BYTES = 1024
_PICKLE = (
    "a pickle can run code, so it is never opened. "
    "Load it yourself if you trust it, and pass the arrays to `rollbook.from_episodes`"
)
_REFUSED = {
    **dict.fromkeys((".pkl", ".pickle", ".pt", ".pth", ".joblib"), _PICKLE),
    ".vw": "Vowpal Wabbit's text format is not read. Log in DSJSON, or read it with a function of yours under `format`",
    **dict.fromkeys((".xls", ".xlsb", ".ods"), "this kind of spreadsheet is not read. Save it as .xlsx or CSV"),
}
_DATABASE = "it is {} database. Export its table as CSV or Parquet, or read it with a function of yours under `format`"
_REFUSED_STARTS = {
    rb"\x80": _PICKLE,
    rb"SQLite format 3\0": _DATABASE.format("an SQLite"),
    rb"(?s).{8}DUCK.\0\0\0": _DATABASE.format("a DuckDB"),
    rb"\xd0\xcf\x11\xe0": "it is an old or encrypted Office file. Save it as .xlsx with no password, or as CSV",
}


@dataclass(frozen=True)
class LogFormat:
    """One format.

    Attributes:
        function: `module:name` of its `Read` in this folder, which is imported only when it is needed.
        aliases: Other words for it in a job.
        suffixes: The endings of its files.
        signature: A pattern that their first bytes match.
        holds: For a format that is a folder, whether a folder is one.
        yields: Its files count in a folder only if that has no other logs, since they often lie beside logs.
    """

    name: str
    function: str
    aliases: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = ()
    signature: bytes | None = None
    holds: Callable[[Path], bool] = lambda folder: False
    yields: bool = False

    @property
    def read(self) -> Read:
        function: Read = pkgutil.resolve_name(f"{__package__}.{self.function}")
        return function


def _holds_minari(folder: Path) -> bool:
    inner = folder / "data" if (folder / "data" / "metadata.json").is_file() else folder
    has_episodes = (inner / "main_data.hdf5").is_file() or (inner / "0" / "metadata.json").is_file()
    return has_episodes and (inner / "metadata.json").is_file()


FORMATS = (
    LogFormat("csv", "csv:read_delimited", ("tsv",), (".csv", ".tsv")),
    LogFormat("json", "jsonl:read_json", ("jsonl",), (".json", ".jsonl", ".ndjson"), rb"[\xef\xbb\xbf \r\n\t]*\{"),
    LogFormat("parquet", "parquet:read_parquet", (), (".parquet", ".pq"), b"PAR1"),
    LogFormat("arrow", "parquet:read_arrow", ("feather",), (".arrow", ".feather"), b"ARROW1"),
    LogFormat("hdf5", "hdf5_npz:read_hdf5", ("h5",), (".h5", ".hdf5"), b"\x89HDF"),
    LogFormat("excel", "excel:read_excel", ("xlsx",), (".xlsx", ".xlsm"), yields=True),
    LogFormat("dsjson", "jsonl:read_json", (), (".dsjson",), yields=True),
    LogFormat(
        "tensorboard", "training_logs:read_events", (), (".tfevents",), rb"(?s).{12}.{0,16}brain\.Event:", yields=True
    ),
    LogFormat("npz", "hdf5_npz:read_npz", (), (".npz",)),
    LogFormat("zarr", "zarr:read_zarr", holds=lambda folder: (folder / "zarr.json").is_file()),
    LogFormat("minari", "minari:read_minari", holds=_holds_minari),
)
# Each word that a job may use. RLlib writes several formats, so with its name each file is recognized as usual.
BY_NAME: dict[str, LogFormat | None] = {
    **{name: known for known in FORMATS for name in (known.name, *known.aliases)},
    "rllib": None,
}
_BY_SUFFIX = {suffix: known for known in FORMATS for suffix in known.suffixes}
_ROTATED = re.compile(
    rf"(?i)(\.(?:{'|'.join(suffix[1:] for suffix in _BY_SUFFIX)}))[._-](\d[\dT_.:-]*?)(\.(gz|bz2|zst))?$"
)


def detect_format(path: Path) -> LogFormat:
    """By the first bytes, or else by the name. Anything else is taken for CSV. Raises ValueError."""
    import pyarrow as pa

    if path.is_dir():
        return next(known for known in FORMATS if known.holds(path))
    if reason := _REFUSED.get(path.suffix.lower()):
        raise ValueError(reason)
    with pa.input_stream(str(path)) as stream:
        head = stream.read(_HEAD_BYTES)
    if reason := next((reason for start, reason in _REFUSED_STARTS.items() if re.match(start, head)), None):
        raise ValueError(reason)
    if head.startswith(b"PK\x03\x04"):  # A workbook is a ZIP file, as an NPZ is.
        with zipfile.ZipFile(path) as archive:
            return _BY_SUFFIX[".xlsx" if "xl/workbook.xml" in archive.namelist() else ".npz"]
    signed = (known for known in FORMATS if known.signature and re.match(known.signature, head))
    return next(signed, None) or format_by_name(path) or _BY_SUFFIX[".csv"]


def rotation_of(path: str) -> tuple[str, str]:
    """A log's name before it was rotated, and the number or date that it gained: `a.csv.2.gz` gives `a.csv` and `2`."""
    match = _ROTATED.search(path)
    return (path[: match.end(1)], match[2]) if match else (path, "")


def format_by_name(path: Path | str) -> LogFormat | None:
    """The format that a file's ending stands for, looking past those of a rotation and a compression."""
    if ".tfevents." in Path(path).name and not str(path).endswith(".profile-empty"):  # A time and a host follow it.
        return _BY_SUFFIX[".tfevents"]
    stem, _, ending = rotation_of(str(path))[0].lower().rpartition(".")
    return _BY_SUFFIX.get(f".{stem.rpartition('.')[2]}" if f".{ending}" in COMPRESSIONS else f".{ending}")


def is_dataset_folder(path: Path) -> bool:
    """Whether a folder is one dataset, as opposed to a folder of logs."""
    return any(known.holds(path) for known in FORMATS)
