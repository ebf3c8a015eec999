"""Measured tables inside the docs' pages, between `<!-- name -->` and `<!-- /name -->`."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "bench" / "results"


def markdown_table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def with_section(page, name, text):
    before, start, rest = page.partition(f"<!-- {name} -->\n")
    _, end, after = rest.partition(f"<!-- /{name} -->")
    if not end:
        raise ValueError(f"the page has no section marked <!-- {name} -->")
    return f"{before}{start}\n{text}\n\n{end}{after}"


def replace_section(path, name, text):
    path.write_text(with_section(path.read_text(encoding="utf-8"), name, text), encoding="utf-8")
