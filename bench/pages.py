"""Measured tables inside the docs' pages, between `<!-- name -->` and `<!-- /name -->`."""

from pathlib import Path

from desenat_integrations._support.table import Table

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "bench" / "results"


def markdown(rows):
    """From rows that map headings to cells, both in Markdown."""
    return Table.of("", list(rows), words=None).to_markdown(escape=False).rstrip()


def with_section(page, name, text):
    before, start, rest = page.partition(f"<!-- {name} -->\n")
    _, end, after = rest.partition(f"<!-- /{name} -->")
    if not end:
        raise ValueError(f"the page has no section marked <!-- {name} -->")
    return f"{before}{start}\n{text}\n\n{end}{after}"
