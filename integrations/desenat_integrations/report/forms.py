"""Reports on the terminal and in files."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from desenat_integrations._support.files import PathLike, write_json, write_text
from desenat_integrations._support.outputs import check_outputs
from desenat_integrations._support.table import Table
from desenat_integrations.report.figures import write_severity_figure
from desenat_integrations.report.lineup import Lineup, Reports, line_up
from desenat_integrations.report.page import Section, render_page
from desenat_integrations.report.records import figure_records, mistake_records
from desenat_integrations.report.tables import all_tables

MISTAKES = "list of mistakes"
_KINDS = {".html": "page", ".md": "Markdown table", ".tex": "LaTeX table", ".csv": "table of figures"}
_KINDS |= {".json": "summaries", ".pdf": "figure", ".png": "figure", ".svg": "figure"}


def print_reports(reports: Reports, *, baseline: Reports = ()) -> None:
    """Print one report's table, or several side by side. The arguments are those of `write_reports`."""
    for table in all_tables(line_up(reports, baseline)):
        table.print()


def write_reports(
    path: PathLike, reports: Reports, *, baseline: Reports = (), sections: Sequence[Section] = ()
) -> None:
    """Write reports in the form that the suffix of `path` names.

    .html is a page. .md, .tex, .csv and .json are tables. .pdf, .png and .svg are a figure of accuracy
    against severity. Only an earlier output of the same kind is ever replaced.

    Args:
        reports: one or several. Those that took different tests get separate tables.
        baseline: a report to measure the others against, or one for each test.
        sections: more figures and tables for the end of the HTML page.
    """
    path, lineups = Path(path), line_up(reports, baseline)
    check_outputs([(path, kind_of(path))])
    match path.suffix.lower():
        case ".html":
            write_text(path, render_page(lineups, sections))
        case ".md" | ".tex":
            write_tables(path, all_tables(lineups))
        case ".csv":
            write_text(path, figure_records(lineups).to_csv())
        case ".json":
            write_json(path, "summaries", {"reports": [row for one in lineups for row in _summaries(one)]})
        case _:
            write_severity_figure(path, lineups)


def write_mistakes(path: PathLike, reports: Reports) -> None:
    """Write each report's `mistakes()` as CSV. Only an earlier such list is replaced."""
    reports = [report for lineup in line_up(reports) for report in lineup.reports]
    if not any(report.class_answers for report in reports):
        reports[0].conditions.task.check_classifier("a list of mistakes")
    check_outputs([(Path(path), MISTAKES)])
    write_text(Path(path), mistake_records(reports).to_csv())


def write_tables(path: Path, tables: Sequence[Table]) -> None:
    """As LaTeX if `path` ends in .tex, and otherwise as Markdown."""
    write_text(
        path, "\n".join(map(Table.to_latex if path.suffix.lower() == ".tex" else Table.to_markdown, tables))
    )


def kind_of(path: Path) -> str:
    """The kind of output that `write_reports` makes of `path`."""
    if path.suffix.lower() not in _KINDS:
        raise ValueError(f"the suffix of {path} must name its form: {', '.join(_KINDS)}")
    return _KINDS[path.suffix.lower()]


def _summaries(lineup: Lineup) -> list[dict[str, object]]:
    summaries = [report.summary() for report in lineup.reports]
    for summary, report in zip(summaries, lineup.reports, strict=True):
        if lineup.baseline is not None and report in lineup.comparisons:
            summary["comparison"] = {"baseline": lineup.baseline.title, **asdict(lineup.comparisons[report])}
    return summaries
