import csv
import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from matplotlib.image import imread

from desenat_integrations import Report
from desenat_integrations.report import Section, Table, draw_cloud, print_reports, write_reports

AWKWARD = '=1+1 <img src=x> [red]a|b[/red] *$x_1$* \\input{y} 50% "é", &amp;'


@pytest.fixture
def pair(make_report):
    baseline = make_report(name="standard", classes=(AWKWARD, "b", "c"))
    return baseline, make_report(name=AWKWARD, results={"jitter": 0.9}, classes=baseline.classes)


def test_a_saved_report_loads_the_same(make_report, tmp_path):
    report = make_report("modelnet40_c", name=AWKWARD, classes=("a", "b", "ç"), test_time=("refocus",))
    report.save(tmp_path / "report.json")
    loaded = Report.load(tmp_path / "report.json")
    assert (loaded.summary(), loaded.classes) == (report.summary(), report.classes)
    assert all(np.array_equal(loaded.predictions[name], row) for name, row in report.predictions.items())
    assert np.allclose(loaded.examples["clean", 0], report.examples["clean", 0], rtol=1e-3)
    assert len(json.dumps(report.summary(), allow_nan=False)) < 4000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "upgrade"),
        ({"format": "other"}, "not a desenat report"),
        ({"labels": "0 1"}, "damaged: .* shape"),
        ({"sets": [{}]}, "damaged: it lacks 'corruption'"),
        ({"sets": []}, "damaged"),
    ],
)
def test_a_damaged_report_is_refused_by_name(make_report, tmp_path, change, message):
    path = tmp_path / "report.json"
    make_report().save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=rf"report\.json.*{message}"):
        Report.load(path)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("form", ["terminal", ".md", ".tex", ".html"])
def test_every_form_states_the_conditions(make_report, tmp_path, capsys, form, count):
    report = make_report(conditions={"protocol": "paper"}, test_time=("refocus",))
    del report.predictions["jitter", 2]
    reports = [replace(report, examples={}) for _ in range(count)]
    if form == "terminal":
        print_reports(reports)
        text = capsys.readouterr().out
    else:
        write_reports(tmp_path / f"out{form}", reports)
        text = (tmp_path / f"out{form}").read_text(encoding="utf-8")
    for fact in (
        "generated sets (seed 7)",
        "paper protocol",
        "30 shapes",
        "partial",
        "model + refocus",
        "80.0",
    ):
        assert fact in text
    assert ("model (2)" in text) == (count == 2)


def test_csv_and_json_hold_the_figures_with_their_conditions(pair, tmp_path):
    baseline, report = pair
    for name in ("out.csv", "out.json"):
        write_reports(tmp_path / name, report, baseline=baseline)
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {(row["origin"], row["seed"], row["protocol"]) for row in rows} == {("generated", "7", "official")}
    ours = {
        (row["metric"], row["corruption"], row["severity"]): float(row["value"])
        for row in rows
        if row["name"] == "'" + AWKWARD
    }
    assert ours["accuracy", "jitter", "3"] == 0.9
    assert ours["paper_ce", "jitter", ""] == pytest.approx(0.5)
    assert ours["moa_gain", "", ""] == pytest.approx(0.1 / 7)
    summary = json.loads((tmp_path / "out.json").read_text())["reports"][1]
    assert (summary["name"], summary["seed"], summary["comparison"]["baseline"]) == (AWKWARD, 7, "standard")
    assert summary["comparison"]["mce"] == pytest.approx(6.5 / 7)


def test_the_table_of_official_figures(make_report, capsys):
    print_reports(make_report(conditions={"origin": "official", "seed": None}))
    rows = {line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines() if line}
    assert rows["scale"][:6] == ["80.0"] * 6
    assert rows["scale"][-2:] == [f"{0.2 / 0.094:.3f}", "0.000"]
    assert float(rows["mCE"][0]) == pytest.approx(
        np.mean([float(row[-2]) for row in list(rows.values())[3:10]]), abs=5e-4
    )


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("origin", ["generated", "official"])
def test_the_headings_of_generated_sets_say_so(make_report, tmp_path, origin, count):
    conditions = {} if origin == "generated" else {"origin": origin, "seed": None}
    reports = [make_report("modelnet40_c", name=name, conditions=conditions) for name in "ab"[:count]]
    write_reports(tmp_path / "out.md", reports, baseline=reports[0])
    marked = re.findall(r"\| ([^|]*) \(generated\) ", (tmp_path / "out.md").read_text(encoding="utf-8"))
    expected = {
        1: ["Accuracy by severity, % (ER: error)", "Mean"],
        2: ["mOA", "Corrupted class mean", "ER", "mER", "mOA gain", "Paper mCE", "a", "b"],
    }
    assert marked == (expected[count] if origin == "generated" else [])


def test_other_tests_get_other_tables_and_no_baseline(make_report, capsys):
    first, second = make_report(name="a"), make_report(name="b", conditions={"seed": 8})
    print_reports([first, second])
    assert re.findall(r"^(\w): .*seed (\d)", capsys.readouterr().out, re.M) == [("a", "7"), ("b", "8")]
    with pytest.raises(ValueError, match="differ in seed"):
        print_reports(second, baseline=first)


def test_a_defended_baseline_is_a_row_and_not_the_baseline(make_report, capsys):
    baselines = [make_report(name="a", test_time=("refocus",)), make_report(name="a")]
    print_reports(make_report(name="b"), baseline=baselines)
    assert "are against a. " in capsys.readouterr().out


def test_an_unknown_suffix_is_refused(make_report, tmp_path):
    with pytest.raises(ValueError, match=r"\.html, \.md"):
        write_reports(tmp_path / "out.docx", make_report())


@given(st.text("ab _*`[]()<>|\\&#~!:;-$", min_size=1).filter(lambda text: text == text.strip()))
@example(AWKWARD)
@example("[a](b) ![c](d) __init__ _a_b_ \\|")
def test_markdown_cells_render_as_their_text(text):
    parser = MarkdownIt().enable(["table", "strikethrough"])
    rendered = parser.render(Table("title", ["name", "value"], [[text, "1"]]).to_markdown())
    cells = re.findall(r"<td[^>]*>(.*)</td>", rendered)
    assert "<" not in cells[0]
    assert list(map(html.unescape, cells)) == [text, "1"]


def test_latex_cells_stay_text():
    latex = Table("50%", ["a", "b"], [["[x] a_b & \\input{y} #$~^", "--1 ± 2"], ["*", "<|>"]]).to_latex()
    assert r"\caption{50\%.}" in latex
    assert (
        r"{[}x] a\_b \& \textbackslash{}input\{y\} \#\$\textasciitilde{}\textasciicircum{} & {-}-1 $\pm$ 2 \\"
        in latex
    )
    assert r"{*} & \textless{}\textbar{}\textgreater{} \\" in latex


def test_csv_cells_are_not_formulas_but_numbers_stay_numbers():
    cells = ["=A1", "+cmd", "-2+3", "@x", " =1", "-0.5", "-1e-05", 'a,"b"']
    written = next(csv.reader([Table("", cells, []).to_csv()]))
    assert written == [*("'" + cell for cell in cells[:5]), *cells[5:]]


def test_the_terminal_shows_markup_and_escapes_as_text(capsys):
    text = "[red]x[/blue] :smile: \x1b[2J\n"
    Table(text, [text], [[text]], notes=[text]).print()
    assert capsys.readouterr().out.count(r"[red]x[/blue] :smile: \x1b[2J\n") == 4


def test_a_table_too_wide_for_the_terminal_is_shown_on_its_side(capsys, monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "COLUMNS": "30", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    Table("title", ["run", *(f"corruption{k}" for k in range(4))], [["mine", *"0123"]]).print()
    lines = re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out).splitlines()
    assert ["corruption3", "3"] in [line.split() for line in lines]


def test_a_cloud_is_drawn_y_up_with_each_value_on_its_point():
    axis = Figure().add_subplot()
    heights = np.array([0.5, -1.0, 1.0])
    dots = draw_cloud(axis, np.outer(heights, [0, 1, 0]), 10 * heights, value_range=(-20, 20))
    x, y = np.asarray(dots.get_offsets()).T
    assert np.allclose(x, 0)
    assert np.allclose(10 * y / y.max(), dots.get_array())
    assert dots.get_clim() == (-20, 20)
    assert axis.get_ylim()[1] > y.max()


def test_the_page_in_a_browser(pair, tmp_path):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if browser is None:
        pytest.skip("needs Chromium or Chrome on the PATH")
    baseline, report = pair
    figure = Figure(figsize=(2, 1), facecolor="#ff00ff")
    page, screenshot = tmp_path / "report.html", tmp_path / "page.png"
    write_reports(page, report, baseline=baseline, sections=[Section(AWKWARD, AWKWARD, [figure])])
    flags = (
        "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync dump-dom"
    )
    flags = [*flags.split(), "disable-component-update", "window-size=1280,6000", f"screenshot={screenshot}"]
    flags += [
        f"user-data-dir={tmp_path / 'profile'}",
        *["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]
    command = [browser, *(f"--{flag}" for flag in flags), page.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=300, encoding="utf-8").stdout

    # The clean shape, seven corruptions and the section's figure, and none that a name smuggled in.
    assert dom.count('<img src="data:image/png') == 8
    assert len(re.findall(r'<img (?:src|class)="', dom)) == 9
    assert not re.search(r'<script|<link|(?:src|href)="(?!data:|#)', dom)
    assert dom.count('class="chart"') == 7
    # As a run, and as a confused class.
    assert dom.count(f'<td class="word">{html.escape(AWKWARD, quote=False)}</td>') > 1
    assert f"<h2>{html.escape(AWKWARD, quote=False)}</h2>" in dom
    pixels = (255 * imread(screenshot)[..., :3]).round()
    for colour in [(0x00, 0x72, 0xB2), (0xD5, 0x5E, 0x00), (0xFF, 0x00, 0xFF)]:
        assert (pixels == colour).all(-1).sum() > 100, f"nothing was painted in {colour}"


def test_a_gain_that_may_be_chance_is_called_so(make_report, tmp_path):
    names = make_report().corruptions
    perfect = make_report(name="perfect", results=dict.fromkeys(names, 1.0))
    baseline = make_report(name="standard", results=dict.fromkeys(names, 0.3))
    write_reports(tmp_path / "all.md", [baseline, perfect, replace(baseline, name="twin")], baseline=baseline)
    text = (tmp_path / "all.md").read_text(encoding="utf-8")
    assert re.findall(r"mOA gain of (\w+) may be chance", text) == ["twin"]
