"""A table of text, for a terminal, Markdown, LaTeX or CSV. Whatever a cell holds stays text in each."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from desenat_integrations._support.text import printable

ABSENT, SPREAD = "–", "± is the standard deviation over seeds."
_MARKDOWN = {mark: "\\" + mark for mark in "\\`*|#"} | {mark: f"&#{ord(mark)};" for mark in "&<>~$"}
_LATEX = {mark: "\\" + mark for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "−": "$-$",
}
# A spreadsheet runs a cell that starts with one of these, unless it is just a number.
_FORMULA = re.compile(r"\s*([=@]|[+-](?![\d.]+(e-?\d+)?$))")


@dataclass(frozen=True)
class Table:
    """`totals` are rows set apart below. The first `words` columns hold words, or all do if it is None."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    totals: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()
    words: int | None = 1

    @classmethod
    def of(
        cls,
        title: str,
        rows: Sequence[Mapping[str, str]],
        *,
        totals: Sequence[Mapping[str, str]] = (),
        notes: Sequence[str] = (),
        generated: Collection[str] = (),
        words: int | None = 1,
    ) -> Self:
        """From rows that map headings to cells. The headings of `generated` columns say so."""
        columns = list(dict.fromkeys(column for row in (*rows, *totals) for column in row))
        header = [f"{column} (generated)" if column in generated else column for column in columns]
        body, foot = (
            [[row.get(column, "") for column in columns] for row in part] for part in (rows, totals)
        )
        return cls(title, header, body, foot, notes, words)

    @property
    def is_figure(self) -> list[bool]:
        """For each column, whether it holds figures, which stand on the right."""
        return [self.words is not None and index >= self.words for index in range(len(self.header))]

    def to_markdown(self, *, escape: bool = True) -> str:
        """Without `escape`, the cells are taken to be Markdown already."""
        text = _markdown if escape else str
        rule = ["---:" if figure else "---" for figure in self.is_figure]
        rows = [map(text, self.header), rule, *(map(text, row) for row in (*self.rows, *self.totals))]
        blocks = [
            [f"**{text(self.title)}**"] if self.title else [],
            [f"| {' | '.join(row)} |" for row in rows],
            [f"- {text(note)}" for note in self.notes],
        ]
        return "\n\n".join("\n".join(lines) for lines in blocks if lines) + "\n"

    def to_latex(self) -> str:
        """A `table` float; it needs the `booktabs` package."""

        def lines(rows: Iterable[Sequence[str]]) -> list[str]:
            return [" & ".join(map(_latex, row)) + r" \\" for row in rows]

        caption = _latex(" ".join([self.title + ".", *self.notes]))
        return "\n".join(
            [
                r"\begin{table}",
                r"\centering",
                rf"\caption{{{caption}}}",
                rf"\begin{{tabular}}{{{''.join('r' if figure else 'l' for figure in self.is_figure)}}}",
                r"\toprule",
                *lines([self.header]),
                r"\midrule",
                *lines(self.rows),
                *([r"\midrule", *lines(self.totals)] if self.totals else []),
                r"\bottomrule",
                r"\end{tabular}",
                r"\end{table}",
                "",
            ]
        )

    def to_csv(self) -> str:
        """The header and rows alone, so whatever a reader must know belongs in a column."""
        text = io.StringIO()
        rows = (self.header, *self.rows, *self.totals)
        csv.writer(text).writerows([_csv(cell) for cell in row] for row in rows)
        return text.getvalue()

    def print(self) -> None:
        """Show the table on standard output."""
        # Here, since the tables of `make gpu-check` are made without the extras.
        import rich.box
        import rich.table
        from rich.console import Console
        from rich.text import Text

        console = Console(highlight=False)
        columns = [*zip(self.header, *self.rows, strict=True)]
        least = sum(1 + max(len(word) for cell in column for word in cell.split(" ")) for column in columns)
        if (
            console.is_terminal
            and least > console.width
            and not self.totals
            and len(columns[0]) < len(columns)
        ):
            # On its side it is narrower, and no word or figure need be broken.
            Table(self.title, columns[0], columns[1:], notes=self.notes).print()
            return
        grid = rich.table.Table(
            box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
        )
        for name, figure in zip(self.header, self.is_figure, strict=True):
            grid.add_column(Text(printable(name)), justify="right" if figure else "left", overflow="fold")
        for rows, style in ((self.rows, None), (self.totals, "bold")):
            for row in rows:
                grid.add_row(*(Text(printable(cell)) for cell in row), style=style)
        if not console.is_terminal:
            # A log has no width, and a folded figure cannot be searched for.
            console.width = 1000
        console.print(Text(printable(self.title), "bold"), grid, sep="\n")
        for note in self.notes:
            console.print(Text(printable(note), "italic"))
        console.print()


def number(values: ArrayLike | None, digits: int = 3, scale: float = 1) -> str:
    """A figure as a cell's text. Several, one for each seed, give their mean ± their standard deviation."""
    values = scale * np.array(values, float).ravel()
    if np.isnan(values).any() or not values.size:
        return ABSENT
    return f"{values.mean():.{digits}f}" + (f" ± {values.std(ddof=1):.{digits}f}" if len(values) > 1 else "")


def percent(values: ArrayLike | None) -> str:
    return number(values, 1, 100)


def _markdown(text: str) -> str:
    escaped = printable(text).translate(str.maketrans(_MARKDOWN))
    # Names and intervals read better bare, so only an underscore at the edge of a word, which could be
    # emphasis, and a bracket that could make a link are escaped.
    return re.sub(r"(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])", r"\\\g<0>", escaped)


def _latex(text: str) -> str:
    # Braces stop a row's first [ or * from being read as part of the \\ before it, and -- from being a dash.
    return re.sub(r"^\s*[\[*]|-(?=-)", r"{\g<0>}", printable(text).translate(str.maketrans(_LATEX)))


def _csv(text: str) -> str:
    return "'" + printable(text) if _FORMULA.match(text) else printable(text)
