"""CSV and its relatives. They stream through Arrow, which refuses a row of the wrong length and maps nothing."""

import codecs
import csv
import io
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.csv
from polars.io.plugins import register_io_source

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.io.headers import (
    TOP_ROWS,
    RawTable,
    ReadOptions,
    find_header,
    held,
    without_empty_rows,
)

BLOCK = 1 << 20
DELIMITERS = ",;|\t"
CELL_ENDS = re.compile(f"[{DELIMITERS}\"']")
WINDOWS_ENCODINGS = ["utf_16", "utf_16_le", "cp1252", "cp1250", "cp1251", "cp1253", "cp932", "gb18030", "cp949"]

Opener = Callable[[], pa.NativeFile]


class UnevenRows(ChoiceError):
    pass


def open_text(path: Path, name: str, wanted: Sequence[str], form: ReadOptions, ragged: bool) -> RawTable:
    """A text table, whose cells stay as typed. The rows of a `ragged` one may have any length."""
    opener, ending = _as_utf8(path, name, form.encoding)
    with opener() as stream:
        top = stream.read(BLOCK).decode(errors="ignore")
    skipped = len(codecs.BOM_UTF8) * top.startswith("\ufeff")
    lines = list(islice(io.StringIO(top.removeprefix("\ufeff"), newline=""), TOP_ROWS))
    if not "".join(lines).strip():
        raise ChoiceError(f"{name} is empty.")

    delimiter, quote = _dialect(lines, wanted)
    delimiter = form.delimiter or delimiter
    dialect: dict[str, Any] = {"delimiter": delimiter, "quotechar": quote, "skipinitialspace": delimiter != " "}
    reader = csv.reader(lines, **dialect)
    rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
    header, first = find_header(rows, wanted, form)
    lines_above = ends[first - 1] if first else 0
    skipped += len("".join(lines[:lines_above]).encode())

    def body() -> pa.NativeFile:
        stream = opener()
        stream.read(skipped)
        return stream

    if not ending.endswith((b"\n", b"\r")):
        _check_ending(name, ending.decode(errors="ignore").splitlines(), None if ragged else delimiter, quote)
    if ragged:
        if not form.delimiter and not (first and len(header) > 1):
            _check_unrivalled(delimiter, lines, name)
        return _ragged(body().read().decode(), header, dialect)
    # Some programs end each row, or only the header, with a delimiter.
    row = next((row for row in rows[first:] if any(row)), None)
    width = len(row) if row and not any([*header[len(row) :], *row[len(header) :]]) else len(header)
    text = _Text(name, body, width, delimiter, quote, lines_above)
    if row is None:
        return RawTable.of(pl.LazyFrame(schema=dict.fromkeys(map(str, range(width)), pl.String)), header)
    return RawTable(header[:width], text.read, delimiter)


def _as_utf8(path: Path, name: str, encoding: str | None) -> tuple[Opener, bytes]:
    """A way to open the text as UTF-8, and its last bytes."""
    with path.open("rb") as file:
        compression = "gzip" if file.read(2) == b"\x1f\x8b" else None

    def opener() -> pa.NativeFile:
        return pa.input_stream(str(path), compression=compression)

    if (ending := _end_if_utf8(opener)) is not None:
        return opener, ending
    raw = opener().read()
    try:
        converted = raw.decode(encoding or _guess_encoding(raw, name)).encode()
    except (UnicodeError, LookupError) as error:
        raise ChoiceError(f"{name} is cut off, or needs another `encoding`: {error}.") from error
    return lambda: pa.BufferReader(converted), converted[-BLOCK:]


def _end_if_utf8(opener: Opener) -> bytes | None:
    """The whole file counts, because its first accent may come after a gigabyte."""
    decoder, ending = codecs.getincrementaldecoder("utf-8")(), b""
    with opener() as stream:
        while block := stream.read(BLOCK):
            try:
                if block[:100].count(0) > 10:  # UTF-16 without its mark
                    return None
                decoder.decode(block)
            except UnicodeDecodeError:
                return None
            ending = block
    return None if decoder.getstate()[0] else ending


def _guess_encoding(raw: bytes, name: str) -> str:
    from charset_normalizer import from_bytes

    accented = b"\n".join(islice((line for line in io.BytesIO(raw) if not line.isascii()), TOP_ROWS))
    matches = from_bytes(raw if b"\0" in raw else accented, cp_isolation=WINDOWS_ENCODINGS, threshold=0.5)
    # A few accents fit many code pages equally well, and of those the Western one is by far the commonest.
    match = next((match for match in matches if "cp1252" in match.could_be_from_charset), matches.best())
    if match is None:
        raise ChoiceError(
            f"{name} is damaged, needs its `encoding` set, or is none of CSV, gzipped CSV, Parquet and xlsx."
        )
    encoding = "cp1252" if "cp1252" in match.could_be_from_charset else match.encoding
    if example := re.search(r"\w{0,20}[^\x00-\x7f]\w{0,20}", str(match)):
        console.note(f"{name} is read as {encoding}. If {example[0]!r} looks wrong, set `encoding`.")
    return encoding


def _dialect(lines: Sequence[str], wanted: Sequence[str]) -> tuple[str, str]:
    """The delimiter and the quote, from the header or else a typical line: titles and odd cells mislead a sniffer."""
    import duckdb

    header = max(lines, key=lambda line: held(CELL_ENDS.split(line), wanted))
    parted = sorted((count, line) for line in lines if (count := sum(map(line.count, DELIMITERS))))
    line = header if held(CELL_ENDS.split(header), wanted) > 1 or not parted else parted[len(parted) // 2][1]
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={"threads": 1}) as connection:
        path = Path(folder, "line.csv")
        path.write_text(line.rstrip("\r\n") + "\n", encoding="utf-8")
        query = "SELECT Delimiter, Quote FROM sniff_csv(?, all_varchar=true, ignore_errors=true)"
        delimiter, quote = connection.execute(query, [str(path)]).fetchall()[0]
    return delimiter, "'" if quote == "'" else '"'


def _check_unrivalled(delimiter: str, lines: Sequence[str], name: str) -> None:
    """Where lines may have any length, a wrong delimiter would go unnoticed."""
    counts = {mark: sum(mark in re.sub('"[^"]*"', "", line) for line in lines) for mark in DELIMITERS}
    if rivals := [mark for mark, count in counts.items() if mark != delimiter and count >= max(counts[delimiter], 1)]:
        raise ChoiceError(f"{name}: its items may be parted by {delimiter!r} or by {rivals[0]!r}. Set `delimiter`.")


def _check_ending(name: str, lines: Sequence[str], delimiter: str | None, quote: str) -> None:
    """A last line without a line break may be whole, or may be where the file was cut."""
    *others, last_line = lines or [""]
    open_quote = re.search(rf"[{DELIMITERS}]{quote}[^{quote}]*$", last_line) and last_line.count(quote) % 2
    lacks_cell = delimiter and last_line.endswith(delimiter) and last_line.strip(delimiter)
    if open_quote or (lacks_cell and not any(line[-1:] == delimiter for line in others)):
        raise ChoiceError(f"{name} looks cut off at {last_line[-40:]!r}. If it is whole, end it with a line break.")
    console.note(f"{name} ends without a line break. Check that it is not cut off: {last_line[-40:]!r}")


def _ragged(text: str, header: Sequence[str], dialect: dict[str, Any]) -> RawTable:
    """The last of the columns read is a list: its cell and all that follow."""
    cells = pl.Series("cells", pa.array(csv.reader(io.StringIO(text, newline=""), strict=True, **dialect)))
    frame = pl.LazyFrame(cells.cast(pl.List(pl.String))).filter(pl.first().list.join("").str.strip_chars() != "")

    def read(places: Sequence[int]) -> pl.LazyFrame:
        last, row = max(places), pl.first().list
        return frame.select(
            **{str(at): row.slice(at) if at == last else row.get(at, null_on_oob=True) for at in places}
        )

    return RawTable(header, read, dialect["delimiter"])


class _Text:
    """The rows below a header, read afresh each time that their lazy frame is collected."""

    def __init__(self, name: str, body: Opener, width: int, delimiter: str, quote: str, lines_above: int) -> None:
        self.name, self.body, self.width, self.lines_above = name, body, width, lines_above
        self.delimiter, self.quote = delimiter, quote

    def read(self, places: Sequence[int]) -> pl.LazyFrame:
        names = [str(at) for at in dict.fromkeys(places)]

        def source(columns: list[str] | None, keep: pl.Expr | None, most: int | None, _: Any) -> Iterator[pl.DataFrame]:
            for frame in self._blocks(names):
                if most is not None:
                    frame, most = frame.head(most), max(most - len(frame), 0)
                yield (frame if keep is None else frame.filter(keep)).select(names if columns is None else columns)
                if most == 0:
                    return

        return register_io_source(source, schema=dict.fromkeys(names, pl.String))

    def _blocks(self, names: list[str]) -> Iterator[pl.DataFrame]:
        odd_rows: list[Any] = []

        def judge(row: Any) -> str:
            if not row.text.strip(f' \t\x1a"{self.delimiter}'):
                return "skip"
            odd_rows.append(row)
            return "error"

        every = [str(at) for at in range(self.width)]
        names = list(dict.fromkeys([every[0], *names, every[-1]]))
        options = {
            "read_options": pyarrow.csv.ReadOptions(use_threads=False, block_size=BLOCK, column_names=every),
            "parse_options": pyarrow.csv.ParseOptions(
                delimiter=self.delimiter, quote_char=self.quote, newlines_in_values=True, invalid_row_handler=judge
            ),
            "convert_options": pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=names,
                null_values=[""],
                strings_can_be_null=True,
            ),
        }
        last_cell = ""
        try:
            blocks = iter(pyarrow.csv.open_csv(self.body(), **options))
            while several := list(islice(blocks, 16)):  # Arrow is fastest on small blocks, and polars on large ones
                if len(frame := pl.DataFrame(pa.concat_batches(several))):
                    last_cell = frame[every[-1]][-1] or ""
                    yield without_empty_rows(frame)
        except pa.ArrowInvalid as error:
            if not odd_rows:
                raise
            row = odd_rows[0]
            cause = "Is the file cut off?" if row.actual_columns < self.width else "Does a cell lack its quotes?"
            raise UnevenRows(
                f"{self.name}: row {row.number + self.lines_above:,} has {row.actual_columns} cells where the header "
                f"has {self.width}. {cause}\n  {row.text[:100]!r}"
            ) from error
        if last_cell.endswith(("\n", "\r")):  # Arrow lets an open quote run to the end of the file
            raise ChoiceError(f"{self.name}: a quote is never closed. Is the file cut off?\n  {last_cell[:100]!r}")
