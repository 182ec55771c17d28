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

from tcnet_lightning import console
from tcnet_lightning.data_modules.headers import TOP_ROWS, Form, Grid, find_header, held, without_empty_rows
from tcnet_lightning.errors import ChoiceError

BLOCK = 1 << 22
WINDOWS_ENCODINGS = ["utf_16", "utf_16_le", "cp1252", "cp1250", "cp1251", "cp1253", "cp932", "gb18030", "cp949"]

Opener = Callable[[], pa.NativeFile]


def open_text(path: Path, name: str, wanted: Sequence[str], form: Form, ragged: bool) -> Grid:
    """A text table, whose cells stay as typed. The rows of a `ragged` one may have any length."""
    opener = _as_utf8(path, name, form.encoding)
    with opener() as stream:
        top = stream.read(BLOCK // 4).decode(errors="ignore")
    skipped = len(codecs.BOM_UTF8) * top.startswith("\ufeff")
    lines = list(islice(io.StringIO(top.removeprefix("\ufeff"), newline=""), TOP_ROWS))
    if not "".join(lines).strip():
        raise ChoiceError(f"{name} is empty.")

    delimiter, quote = _dialect(lines, wanted, form.delimiter)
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

    if ragged:
        return _ragged(body().read().decode(), header, dialect)
    # Some programs end each row, or only the header, with a delimiter.
    row = next((row for row in rows[first:] if any(row)), None)
    width = len(row) if row and not any([*header[len(row) :], *row[len(header) :]]) else len(header)
    text = _Text(name, body, width, delimiter, quote, lines_above)
    if row is None:
        return Grid.of(pl.LazyFrame(schema=dict.fromkeys(map(str, range(width)), pl.String)), header)
    return Grid(header[:width], text.read, delimiter)


def _as_utf8(path: Path, name: str, encoding: str | None) -> Opener:
    with path.open("rb") as file:
        compression = "gzip" if file.read(2) == b"\x1f\x8b" else None

    def opener() -> pa.NativeFile:
        return pa.input_stream(str(path), compression=compression)

    if _is_utf8(opener, name):
        return opener
    raw = opener().read()
    try:
        converted = raw.decode(encoding or _guess_encoding(raw, name)).encode()
    except (UnicodeError, LookupError) as error:
        raise ChoiceError(f"{name} is cut off, or needs another `encoding`: {error}.") from error
    return lambda: pa.BufferReader(converted)


def _is_utf8(opener: Opener, name: str) -> bool:
    """The whole file counts, because its first accent may come after a gigabyte."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    with opener() as stream:
        while block := stream.read(BLOCK):
            try:
                if "\0" in decoder.decode(block):
                    return False
            except UnicodeDecodeError:
                return False
    return not decoder.getstate()[0]


def _guess_encoding(raw: bytes, name: str) -> str:
    from charset_normalizer import from_bytes

    accented = b"\n".join(islice((line for line in io.BytesIO(raw) if not line.isascii()), TOP_ROWS))
    matches = from_bytes(raw if b"\0" in raw else accented, cp_isolation=WINDOWS_ENCODINGS, threshold=0.5)
    # A few accents fit many code pages equally well, and of those the Western one is by far the commonest.
    match = next((match for match in matches if "cp1252" in match.could_be_from_charset), matches.best())
    if match is None:
        raise ChoiceError(f"{name} is damaged, is no table, or needs its `encoding` set.")
    encoding = "cp1252" if "cp1252" in match.could_be_from_charset else match.encoding
    if example := re.search(r"\w{0,20}[^\x00-\x7f]\w{0,20}", str(match)):
        console.note(f"{name} is read as {encoding}. If {example[0]!r} looks wrong, set `encoding`.")
    return encoding


def _dialect(lines: Sequence[str], wanted: Sequence[str], delimiter: str | None) -> tuple[str, str]:
    """The delimiter and the quote. A header shows them best: it has no decimal commas and no title above it."""
    import duckdb

    counts = [held(re.split("[,;|\t\"']", line), wanted) for line in lines]
    sample = [lines[counts.index(max(counts))]] if max(counts) > 1 else lines
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={"threads": 1}) as connection:
        path = Path(folder, "sample.csv")
        path.write_text("".join(line.rstrip("\r\n") + "\n" for line in sample), encoding="utf-8")
        query = "SELECT Delimiter, Quote FROM sniff_csv(?, all_varchar=true, null_padding=true, ignore_errors=true)"
        found, quote = connection.execute(query, [str(path)]).fetchall()[0]
    return delimiter or found, "'" if quote == "'" else '"'


def _ragged(text: str, header: Sequence[str], dialect: dict[str, Any]) -> Grid:
    """The last of the columns read is a list: its cell and all that follow."""
    cells = pl.Series("cells", pa.array(csv.reader(io.StringIO(text, newline=""), strict=True, **dialect)))
    frame = pl.LazyFrame(cells.cast(pl.List(pl.String))).filter(pl.first().list.join("").str.strip_chars() != "")

    def read(places: Sequence[int]) -> pl.LazyFrame:
        last, row = max(places), pl.first().list
        return frame.select(
            **{str(at): row.slice(at) if at == last else row.get(at, null_on_oob=True) for at in places}
        )

    return Grid(header, read, dialect["delimiter"])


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
            for block in pyarrow.csv.open_csv(self.body(), **options):
                if len(frame := pl.DataFrame(block)):
                    last_cell = frame[every[-1]][-1] or ""
                    yield without_empty_rows(frame)
        except pa.ArrowInvalid as error:
            if not odd_rows:
                raise
            row = odd_rows[0]
            cause = "Is the file cut off?" if row.actual_columns < self.width else "Does a cell lack its quotes?"
            raise ChoiceError(
                f"{self.name}: row {row.number + self.lines_above:,} has {row.actual_columns} cells where the header "
                f"has {self.width}. {cause}\n  {row.text[:100]!r}"
            ) from error
        if last_cell.endswith(("\n", "\r")):  # Arrow lets an open quote run to the end of the file
            raise ChoiceError(f"{self.name}: a quote is never closed. Is the file cut off?\n  {last_cell[:100]!r}")
