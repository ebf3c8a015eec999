"""The mkdocs hook that adds each public name's docstring to api.md, whose table lists those names."""

import re
from pathlib import Path

from griffe import Extension

PAGE = Path(__file__).with_name("api.md")


def public_names():
    """Each module's public names."""
    rows = re.findall(r"^\| `(desenat_[\w.]+)` \| (.*?) \|", PAGE.read_text(encoding="utf-8"), re.M)
    return {module: re.findall(r"\w+", names) for module, names in rows}


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri == PAGE.name:
        for module, names in public_names().items():
            markdown += f"\n\n## `{module}`" + "".join(f"\n\n::: {module}.{name}" for name in names)
    return markdown


class FenceExamples(Extension):
    """Markdown would take a doctest's `>>>` for a quotation."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            example = re.compile(r"^( *)>>> .+(?:\n.+)*", re.M)
            obj.docstring.value = example.sub(r"\1```pycon\n\g<0>\n\1```", obj.docstring.value)
