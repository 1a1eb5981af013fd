"""CSV and its kin: which separator a file uses, and its records with their line numbers."""

import contextlib
import csv
import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from foldpack.planning.sources.cell_table import HEAD, Table, TableOptions
from foldpack.planning.sources.size_limits import cell_too_long, damaged
from foldpack.planning.sources.table_formats import grid
from foldpack.planning.sources.table_formats.grid import Line
from foldpack.records import vocabulary
from foldpack.records.annotations.spelling import PADDING
from foldpack.records.errors import InputError
from foldpack.records.vocabulary import names_an_image

_SNIFFED = 100  # lines
_WHOLE_LINE = "\x1f"  # a separator that no table uses, for a bare list of names
_SEPARATORS = ("\t", ";", ",", "|", " ", _WHOLE_LINE)  # the first wins a tie: 1,5 may be a number
_APOSTROPHES = re.compile(r"(^|[\t;,|] ?)'[^']*'([\t;,| ]|$)")
_ID = re.compile(r"(?=\D*\d)[\w/.-]+")  # an id without an extension, as prose seldom starts
_END = "\x1e"  # a line put after the last, which an unclosed quote swallows


def read(lines: Iterator[str], name: str, options: TableOptions, most: int | None) -> Table:
    start = list(itertools.islice(lines, HEAD))
    before = csv.field_size_limit(min(options.limits.max_cell_length, 2**31 - 1))
    try:
        if start and (declared := re.fullmatch(r'"?sep=([^"\n])"?[,; ]*\n', start[0], re.I)):
            start[0], separator, quote = "\n", declared[1], '"'
        else:
            separator, quote = _dialect([line for line in start if line.strip()], options)
        parser = _Parser(name, separator, quote, options.limits.max_cell_length)
        records = parser.records(itertools.chain(start, lines))
        table = grid.build(_rejoined(records) if separator == " " else records, name, options, most)
    finally:
        csv.field_size_limit(before)
    # Drop the apostrophe that keeps a spreadsheet from running a cell, as our own CSVs have.
    for column, cells in table.cells.items():
        if cells.str.startswith("'").any():
            table.cells[column] = cells.str.replace(r"^'([=+\-@])", r"\1", regex=True)
    if not parser.unterminated or table.cells.empty or table.cells.index[-1] != parser.last[0]:
        return table
    if len(parser.last[1]) < min(parser.before_last, len(table.names)) and separator != " ":
        problem = f"{name} ends in the middle of line {parser.last[0]}"
        raise damaged(problem, "finish or delete that line")
    return dataclasses.replace(table, unterminated=True)


def _split(lines: Iterable[str], separator: str, quote: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True)


def _dialect(lines: list[str], options: TableOptions) -> tuple[str, str]:
    """Choose the reading that shows most image names and column names, in the evenest rows.

    General sniffers look for even rows alone, and so take the comma of `a.jpg;1,5`.
    """
    sample = [line[:100_000] for line in lines[:_SNIFFED]]
    known = grid.known_names(options)

    def merit(dialect: tuple[str, str]) -> tuple[float, ...]:
        rows = []
        with contextlib.suppress(csv.Error):
            rows = [[cell.strip(PADDING) for cell in row] for row in _split(sample, *dialect)]
        if dialect[0] == " ":
            rows = list(map(_with_whole_name, rows)) if _names_lead(rows) else rows
            firsts = [row[0] for row in rows if row]
            if re.search("[,;|]", "".join(firsts[-1:])) and not any(map(names_an_image, firsts)):
                return (-1,)  # `a,golden retriever`
        width, even = (Counter(map(len, rows)).most_common(1) or [(0, 0)])[0]
        is_split = width > 1 or dialect[0] == _WHOLE_LINE or sum(len(r) > 1 for r in rows) > 1
        if not rows or not is_split:
            return (-1,)
        images = sum(any(map(names_an_image, row)) for row in rows) / len(rows)
        top = (cell for row in rows[: grid.SEARCHED] if len(row) > 1 for cell in row[:50])
        named = not known.isdisjoint(map(vocabulary.key, top))
        hard = dialect[0] not in (" ", _WHOLE_LINE)
        return images > 0.4, width > 1, named and hard, hard, round(even / len(rows), 1), images

    # Unless apostrophes enclose cells, taking them for quotes would only hide a stray ".
    quotes = "\"'" if any(map(_APOSTROPHES.search, sample)) else '"'
    return max(((s, q) for q in quotes for s in _SEPARATORS), key=merit)


@dataclasses.dataclass
class _Parser:
    name: str
    separator: str
    quote: str
    longest_cell: int
    unterminated: bool = False
    last: Line = dataclasses.field(default=(0, []))
    before_last: int = 0  # how many cells the record before it has

    def records(self, lines: Iterator[str]) -> Iterator[Line]:
        reader = _split(self._ended(lines), self.separator, self.quote)
        done = 0
        try:
            for cells in reader:
                first, done = done + 1, reader.line_num  # type: ignore[attr-defined]
                if done > first:
                    self._check_quotes(first, cells)
                if cells and cells[0] != _END:
                    self.before_last, self.last = len(self.last[1]), (first, cells)
                    yield self.last
        except csv.Error:
            raise cell_too_long(self.name, done + 1, self.longest_cell) from None

    def _ended(self, lines: Iterator[str]) -> Iterator[str]:
        line = "\n"
        for line in lines:
            yield line
        self.unterminated = not line.endswith("\n")
        yield _END

    def _check_quotes(self, line: int, cells: list[str]) -> None:
        """A cell may span lines, but not lines that are rows themselves."""
        later = (part for cell in cells for part in cell.split("\n")[1:])
        swallowed = self.separator != " " and any(map(self._is_row, later))
        if swallowed or _END in cells[-1]:
            raise InputError(
                f"{self.name} opens a quote in line {line} and doesn't close it there\n"
                "  if the file was cut short, export it again; otherwise close or delete the quote"
            )

    def _is_row(self, line: str) -> bool:
        cells, before = [cell.strip() for cell in line.split(self.separator)], self.last[1]
        # The next row's own quote may have closed the stray one, part of the way along.
        if len(cells) < 2 or not (len(cells) == len(before) or line.endswith(self.quote)):
            return False
        return any(map(names_an_image, cells)) or bool(_ID.fullmatch(cells[0]))


def _names_lead(rows: list[list[str]]) -> bool:
    """Whether lines start with the image, and not with a number or a split before it."""
    named = [row for row in rows if any(map(names_an_image, row))]
    is_led = all(row[0].isdigit() or vocabulary.usual_split(row[0]) for row in named)
    are_pairs = all(len(row) == 2 for row in named)
    return any(names_an_image(row[0]) for row in named) or not (is_led or are_pairs)


def _with_whole_name(cells: list[str]) -> list[str]:
    end = next((i for i, cell in enumerate(cells) if names_an_image(cell)), 0)
    return [" ".join(cells[: end + 1]), *cells[end + 1 :]] if end else cells


def _rejoined(records: Iterator[Line]) -> Iterator[Line]:
    """In a space-separated list, put back the spaces that belong to a name or a label."""
    head = list(itertools.islice(records, HEAD))
    records = itertools.chain(head, records)
    if not _names_lead([cells for _, cells in head]):
        return records
    named = (_with_whole_name(cells) for _, cells in head)
    narrowest = min((len(c) for c in named if len(c) > 1 and names_an_image(c[0])), default=0)

    def rejoin(cells: list[str]) -> list[str]:
        name, *rest = _with_whole_name(cells)
        is_one_label = narrowest == 2 and rest and names_an_image(name)
        return [name, " ".join(rest)] if is_one_label else [name, *rest]

    return ((line, rejoin(cells)) for line, cells in records)
