"""Reports on the terminal and in files."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from desenat_integrations._support.files import PathLike, write_json, write_text
from desenat_integrations.evaluation import Report
from desenat_integrations.report.lineup import Lineup, line_up
from desenat_integrations.report.page import Section, render_page
from desenat_integrations.report.table import Table
from desenat_integrations.report.tables import lineup_tables, tidy_table

Reports = Report | Sequence[Report]


def print_reports(reports: Reports, *, baseline: Reports = ()) -> None:
    """Print one report's table, or several side by side. The arguments are those of `write_reports`."""
    for table in _tables(_line_up(reports, baseline)):
        table.print()


def write_reports(
    path: PathLike, reports: Reports, *, baseline: Reports = (), sections: Sequence[Section] = ()
) -> None:
    """Write reports in the form that the suffix of `path` names: .html, .md, .tex, .csv or .json.

    Args:
        reports: one or several. Those that took different tests get separate tables.
        baseline: a report to measure the others against, or one for each test.
        sections: more figures and tables for the end of the HTML page.
    """
    path = Path(path)
    lineups = _line_up(reports, baseline)
    match path.suffix.lower():
        case ".html":
            write_text(path, render_page(lineups, sections))
        case ".md" | ".tex":
            write_tables(path, _tables(lineups))
        case ".csv":
            write_text(path, tidy_table(lineups).to_csv())
        case ".json":
            write_json(path, "summaries", 1, {"reports": [row for one in lineups for row in _summaries(one)]})
        case _:
            raise ValueError(f"the suffix of {path} must name its form: .html, .md, .tex, .csv or .json")


def write_tables(path: Path, tables: Sequence[Table]) -> None:
    """As LaTeX if `path` ends in .tex, and otherwise as Markdown."""
    write_text(
        path, "\n".join(map(Table.to_latex if path.suffix.lower() == ".tex" else Table.to_markdown, tables))
    )


def _line_up(reports: Reports, baseline: Reports) -> list[Lineup]:
    return line_up(*([given] if isinstance(given, Report) else given for given in (reports, baseline)))


def _tables(lineups: Sequence[Lineup]) -> list[Table]:
    return [table for lineup in lineups for table in lineup_tables(lineup)]


def _summaries(lineup: Lineup) -> list[dict[str, object]]:
    summaries = [report.summary() for report in lineup.reports]
    for summary, report in zip(summaries, lineup.reports, strict=True):
        if lineup.baseline is not None and report in lineup.comparisons:
            summary["comparison"] = {"baseline": lineup.baseline.title, **asdict(lineup.comparisons[report])}
    return summaries
