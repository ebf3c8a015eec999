import re
from pathlib import Path

import pytest

from bench.study_page import pages

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/loop.md"])
def test_examples_run_in_order(page, tmp_path, monkeypatch):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.S | re.M)
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks:
        exec(compile(block, page, "exec"), names)
    assert names["loss"].isfinite()


def test_readme_links_lead_to_files():
    links = re.findall(r"\]\((?!https:)([^)#]+)", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert links
    assert [link for link in links if not (ROOT / link).exists()] == []


def test_the_studys_tables_agree_with_its_raw_results():
    for path, text in pages():
        assert path.read_text(encoding="utf-8") == text, "run: python -m bench.study_page"
