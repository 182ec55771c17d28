"""Files of every format, told apart by their first bytes."""

import re
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather

from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.data_modules.io.frames import open_frame
from tcnet_lightning.data_modules.io.headers import CODES, RawTable, ReadOptions
from tcnet_lightning.data_modules.io.text_files import open_text
from tcnet_lightning.data_modules.io.workbooks import open_workbook

SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d1AY",
    "zip": rb"PK\x03\x04",
    "Excel": rb"\xd0\xcf\x11\xe0",
    "Parquet": rb"PAR1",
    "Feather": rb"ARROW1|FEA1",
    "Arrow stream": rb"\xff{4}",
    "Stata": rb"<stata_dta>|[\x69-\x73][\x01\x02]\x01",
    "SPSS": rb"\$FL[23]",
    "R data (.rda, .RData or .rds)": rb"RD[ABX]\d\n|[BX]\n\x00\x00\x00",
    "SAS": rb"\x00{12}\xc2\xea|HEADER RECORD\*",
    "JSON": rb'\s*(\{\s*"|\[\s*[\[{])',
    "HTML or XML": rb"(?i)\s*<(\?xml|!doctype|html|table)",
    "SQLite": rb"SQLite format",
    "Python pickle": rb"\x80[\x02-\x05]",
    "HDF5": rb"\x89HDF",
    "PDF": rb"%PDF",
    "tar": rb"(?s).{257}ustar",
    "7z, rar, xz or zstd": rb"7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|\x28\xb5\x2f\xfd",
}


def open_file(
    path: Path, name: str, wanted: Sequence[str], form: ReadOptions, usual: ReadOptions, ragged: bool
) -> RawTable:
    if path.is_dir():
        return RawTable.of(pl.concat([_scan_part(path, part) for part in parts_of(path)], how="vertical_relaxed"))
    content: Path | pa.Buffer = path
    match kind := _format(pa.input_stream(path, compression=None)):
        case "Parquet":
            return RawTable.of(pl.scan_parquet(path, glob=False))
        case "Feather":
            return RawTable.of(pl.DataFrame(pyarrow.feather.read_table(path)))
        case "Arrow stream":
            return RawTable.of(pl.read_ipc_stream(path))
        case "Stata" | "SPSS":
            return open_frame(_with_value_labels(pd.read_stata if kind == "Stata" else pd.read_spss, path, name))
        case "zip" | "Excel":
            if kind == "Excel" or (member := _unzip(path, name)) is None:
                return open_workbook(path, name, wanted, form)
            content = pa.py_buffer(member)

    def opener() -> pa.NativeFile:
        return pa.input_stream(content, compression=kind if kind in ("gzip", "bz2") else None)

    if inner := _format(opener()):
        raise ChoiceError(
            f"{name} is in the format {inner}{', compressed' if kind != inner else ''}, which cannot be read. "
            "Save its table as CSV, Parquet, Feather, xlsx, Stata or SPSS. Only CSV may be compressed."
        )
    return open_text(opener, name, wanted, form, usual, ragged)


def _format(stream: pa.NativeFile) -> str | None:
    with stream:
        start = stream.read(512)
    return next((kind for kind, signature in SIGNATURES.items() if re.match(signature, start)), None)


def parts_of(folder: Path) -> list[Path]:
    """A folder's Parquet files, with part 9 before part 10. Spark's own files start with _ or a dot."""
    files = (path for path in folder.rglob("*") if not re.search(r"(^|/)[._]", path.relative_to(folder).as_posix()))
    parts = [path for path in files if path.is_file() and _format(pa.input_stream(path, compression=None)) == "Parquet"]
    if not parts:
        raise ChoiceError(f"{folder} is a folder without Parquet files. Give the table's own file.")
    return sorted(parts, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def _scan_part(folder: Path, part: Path) -> pl.LazyFrame:
    """Subfolders such as year=2024 give columns, which stay text so that an id keeps its zeros."""
    keys = dict(unquote(name).split("=", 1) for name in part.parent.relative_to(folder).parts if "=" in name)
    values = {key: pl.lit(value).replace("__HIVE_DEFAULT_PARTITION__", None) for key, value in keys.items()}
    return pl.scan_parquet(part, glob=False).with_columns(**values)


def _unzip(path: Path, name: str) -> bytes | None:
    """The one file of an archive, or None for a workbook."""
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX|$)", member)]
        if {"[Content_Types].xml", "mimetype"} & set(members):
            return None
        if len(members) != 1 or archive.getinfo(members[0]).flag_bits & 1:
            raise ChoiceError(f"{name} must hold one file, without a password. Unpack it: {format_list(members)}.")
        try:
            return archive.read(members[0])
        except NotImplementedError as error:  # such as Deflate64, which Windows uses for large files
            raise ChoiceError(f"{name} is compressed in a way that cannot be read. Unpack it first.") from error


def _with_value_labels(read: Callable[..., pd.DataFrame], path: Path, name: str) -> pd.DataFrame:
    try:
        labels, codes = (read(path, convert_categoricals=convert) for convert in (True, False))
    except ImportError as error:
        raise ChoiceError(f"{name} is an SPSS file, which needs: pip install 'tcnet_lightning[spss]'") from error
    except Exception as error:  # these readers raise many kinds, with no base in common
        raise ChoiceError(f"{name} cannot be read. Is it cut off or damaged?\n  {str(error).strip()}") from error
    return labels.join(codes[labels.select_dtypes("category").columns].add_suffix(CODES))
