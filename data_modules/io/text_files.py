"""CSV and its relatives. They stream through Arrow, which refuses a row of the wrong length and maps nothing."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from statistics import median
from typing import Any

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source
from pyarrow import csv as arrow

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.io.headers import TOP_ROWS, RawTable, ReadOptions, filled_rows, find_header, held

BLOCK = 1 << 20
DELIMITERS = ",;|\t"
WINDOWS_ENCODINGS = ["utf_16", "utf_16_le", "cp1252", "cp1250", "cp1251", "cp1253", "cp932", "gb18030", "cp949"]

Opener = Callable[[], pa.NativeFile]


class UnevenRows(ChoiceError):
    pass


def open_text(
    opener: Opener, name: str, wanted: Sequence[str], form: ReadOptions, usual: ReadOptions, ragged: bool
) -> RawTable:
    """A text table, whose cells stay as typed. The rows of a `ragged` one may have any length."""
    encoding: str | None = None
    notes: list[str] = []
    if (ending := _end_if_utf8(opener)) is None:
        text, encoding, notes = _decode(opener().read(), name, form.encoding or usual.encoding)
        opener, ending = partial(pa.BufferReader, text.encode()), text[-BLOCK:]
    lines = list(islice(_as_text(opener()), TOP_ROWS))
    if not "".join(lines).strip():
        raise ChoiceError(f"{name} is empty.")

    quote = _quote(lines)
    delimiter = form.delimiter or _delimiter(lines, quote, wanted, form, usual.delimiter, ragged)
    reader = _split(lines, delimiter, quote)
    rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
    header, first = find_header(rows, wanted, form)
    skipped = ends[first - 1] if first else 0
    found = ReadOptions(encoding=encoding, delimiter=delimiter)
    if not ending.endswith(("\n", "\r")):
        notes.append(_check_ending(name, ending.splitlines(), None if ragged else delimiter, quote))

    if ragged:
        if not form.delimiter and delimiter != usual.delimiter and not (first and len(header) > 1):
            _check_unrivalled(delimiter, lines, name)
        cells = pa.array(_split(islice(_as_text(opener()), skipped, None), delimiter, quote, strict=True))
        return RawTable(header, partial(_read_ragged, pl.Series(cells)), found, notes)
    if not (data := [row for row in rows[first:] if any(row)]):
        return RawTable.of(pl.LazyFrame(schema=dict.fromkeys(map(str, range(len(header))), pl.String)), header)
    # R's write.table starts each row with a name that the header lacks. A stray comma must not pass for that.
    named = all(len(row) == len(header) + 1 and row[-1] for row in data[: TOP_ROWS // 2]) and first > 0
    if named and len({row[0] for row in data}) == len(data) and (delimiter != "," or lines[skipped][0] == quote):
        header = ["", *header]
    # Some programs end each row, or only the header, with a delimiter.
    width = len(header) if any([*header[len(data[0]) :], *data[0][len(header) :]]) else len(data[0])
    blocks = partial(_blocks, opener, name, skipped, width, delimiter, quote)
    return RawTable(header[:width], partial(_scan, blocks), found, notes)


def _as_text(stream: pa.NativeFile) -> io.TextIOWrapper:
    return io.TextIOWrapper(stream, "utf-8-sig", newline="")


def _end_if_utf8(opener: Opener) -> str | None:
    """The whole file counts, because its first accent may come after a gigabyte."""
    ending = ""
    try:
        for ending in iter(partial(_as_text(opener()).read, BLOCK), ""):
            if ending[:100].count("\0") > 10:  # UTF-16 without its mark
                return None
    except UnicodeDecodeError:
        return None
    return ending


def _decode(raw: bytes, name: str, expected: str | None) -> tuple[str, str, list[str]]:
    """The text, its encoding, and a note if that is a guess. Zero bytes mean UTF-16, whatever was expected."""
    fits = expected and (b"\0" in raw) == bool(re.search("utf.?(16|32)", expected.lower()))
    encoding = expected if expected and fits else _guess_encoding(raw, name)
    try:
        text = raw.decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise ChoiceError(f"{name} is cut off, or needs another `encoding`: {error}.") from error
    word = None if fits else re.search(r"\b\w*[^\x00-\x7f]\w*", text)
    return (
        text,
        encoding,
        [f"{name} is read as {encoding}. If {word[0]!r} looks wrong, set `encoding`."] if word else [],
    )


def _guess_encoding(raw: bytes, name: str) -> str:
    from charset_normalizer import from_bytes

    accented = b"\n".join(islice((line for line in io.BytesIO(raw) if not line.isascii()), TOP_ROWS))
    matches = from_bytes(raw if b"\0" in raw else accented, cp_isolation=WINDOWS_ENCODINGS, threshold=0.5)
    if (best := matches.best()) is None:
        raise ChoiceError(f"{name} is damaged, needs its `encoding` set, or is in no format that can be read.")
    # A few accents fit many code pages equally well, and of those the Western one is by far the commonest.
    return "cp1252" if any("cp1252" in match.could_be_from_charset for match in matches) else best.encoding


def _split(lines: Iterable[str], delimiter: str, quote: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=delimiter != " ", strict=strict)


def _quote(lines: Sequence[str]) -> str:
    """Single quotes count only where the first line, or most lines, have a whole cell in them."""
    single = [bool(re.search(rf"(^|[{DELIMITERS}])'[^']*'([{DELIMITERS}]|\s*$)", line)) for line in lines]
    return "'" if (single[0] or median(single)) and sum(single) > sum('"' in line for line in lines) else '"'


def _delimiter(
    lines: Sequence[str], quote: str, wanted: Sequence[str], form: ReadOptions, usual: str | None, ragged: bool
) -> str:
    """The one whose header holds the most wanted columns, and then the one under which the most rows fit it."""

    def score(delimiter: str) -> tuple[float, ...]:
        try:
            rows = [row for row in _split(lines, delimiter, quote) if row]
        except csv.Error:  # a very wide line, taken for one cell
            return (-1,)
        header, first = find_header(rows, wanted, form)
        found = held(header, wanted)
        if delimiter == " " and not (first and found > 1) and not re.match(r'"[^"]*" "', lines[0]):
            return (-1,)  # names and titles hold spaces too
        if ragged:
            fitting = sum(len(row) >= max(len(header), 2) for row in rows)
            return found, len(header) == 1 and delimiter == usual, fitting
        fitting = sum(len(row) - len(header) in (0, 1 if len(header) > 1 else 0) for row in rows)
        return found, fitting if found or len(header) > 1 else 0, median(map(len, rows))

    return max(dict.fromkeys([usual or ",", *DELIMITERS, " "]), key=score)


def _check_unrivalled(delimiter: str, lines: Sequence[str], name: str) -> None:
    """Where lines may have any length, a wrong delimiter would go unnoticed."""
    counts = {mark: sum(mark in re.sub('"[^"]*"', "", line) for line in lines) for mark in DELIMITERS}
    if rivals := [mark for mark, count in counts.items() if mark != delimiter and count >= max(counts[delimiter], 1)]:
        raise ChoiceError(f"{name}: its items may be separated by {delimiter!r} or by {rivals[0]!r}. Set `delimiter`.")


def _check_ending(name: str, lines: Sequence[str], delimiter: str | None, quote: str) -> str:
    """A last line without a line break may be whole, or may be where the file was cut. Returns a note of that."""
    *others, last_line = lines or [""]
    open_quote = re.search(rf"[{DELIMITERS}]{quote}[^{quote}]*$", last_line) and last_line.count(quote) % 2
    lacks_cell = delimiter and last_line.endswith(delimiter) and last_line.strip(delimiter)
    if open_quote or (lacks_cell and not any(line[-1:] == delimiter for line in others)):
        raise ChoiceError(f"{name} looks cut off at {last_line[-40:]!r}. If it is whole, end it with a line break.")
    return f"{name} ends without a line break. Check that it is not cut off: {last_line[-40:]!r}"


def _read_ragged(rows: pl.Series, places: Mapping[str, int]) -> pl.LazyFrame:
    """The last of the columns read is a list: its cell and all that follow."""
    last, row = max(places.values()), pl.first().list
    frame = pl.LazyFrame(rows.cast(pl.List(pl.String))).filter(row.join("").str.strip_chars() != "")
    return frame.select(
        (row.slice(at) if at == last else row.get(at, null_on_oob=True)).alias(name) for name, at in places.items()
    )


def _scan(blocks: Callable[[list[str]], Iterator[pl.DataFrame]], places: Mapping[str, int]) -> pl.LazyFrame:
    """A lazy frame that reads the file afresh each time that it is collected."""
    names = [str(at) for at in dict.fromkeys(places.values())]

    def source(columns: list[str] | None, keep: pl.Expr | None, most: int | None, _: Any) -> Iterator[pl.DataFrame]:
        for frame in blocks(names):
            if most is not None:
                frame, most = frame.head(most), max(most - len(frame), 0)
            yield (frame if keep is None else frame.filter(keep)).select(names if columns is None else columns)
            if most == 0:
                return

    frame = register_io_source(source, schema=dict.fromkeys(names, pl.String))
    return frame.select(pl.col(str(at)).alias(name) for name, at in places.items())


def _blocks(
    opener: Opener, name: str, skipped: int, width: int, delimiter: str, quote: str, columns: list[str]
) -> Iterator[pl.DataFrame]:
    """The rows below the header, in columns that are named by their position."""
    uneven: list[Any] = []

    def judge(row: Any) -> str:
        if not row.text.strip(f' \t\x1a"{delimiter}'):
            return "skip"
        uneven.append(row)
        return "error"

    every, last_cell = [str(at) for at in range(width)], ""
    types = dict.fromkeys([every[0], *columns, every[-1]], pa.string())
    options = (
        arrow.ReadOptions(use_threads=False, block_size=BLOCK, skip_rows=skipped, column_names=every),
        arrow.ParseOptions(delimiter=delimiter, quote_char=quote, newlines_in_values=True, invalid_row_handler=judge),
        arrow.ConvertOptions(
            check_utf8=False, column_types=types, include_columns=types, null_values=[""], strings_can_be_null=True
        ),
    )
    try:
        batches = iter(arrow.open_csv(opener(), *options))
        count = 1  # for a look at the first rows; after that, Arrow is fastest on small blocks and polars on many
        while several := list(islice(batches, count)):
            count = 16
            if len(frame := pl.DataFrame(pa.concat_batches(several))):
                last_cell = frame[every[-1]][-1] or ""
                yield filled_rows(frame)
    except pa.ArrowInvalid as error:
        if not uneven:
            raise
        row = uneven[0]
        cause = "Is the file cut off?" if row.actual_columns < width else "Does a cell lack its quotes?"
        fault = f"row {row.number:,} has {row.actual_columns} cells where the header has {width}"
        raise UnevenRows(f"{name}: {fault}. {cause}\n  {row.text[:100]!r}") from error
    if last_cell.endswith(("\n", "\r")):  # Arrow lets an open quote run to the end of the file
        raise ChoiceError(f"{name}: a quote is never closed. Is the file cut off?\n  {last_cell[:100]!r}")
