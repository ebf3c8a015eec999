import re
import shlex
import shutil
import sys
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from typer.main import get_command
from typer.testing import CliRunner

from bench import results_page, study_tables
from desenat_integrations.cli import app
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.training.methods import METHODS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("integrations/**/README.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def commands(page):
    """The arguments of each `desenat` command."""
    found = re.findall(
        r"^(?:desenat|torchrun .* desenat_integrations) (.*)", "".join(blocks(page, "sh")), re.M
    )
    return [shlex.split(line, comments=True) for line in found]


def desenat(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def run_commands(page):
    """Run a page's commands in order, with shorter training, and return what they print."""
    shorter = ["--epochs", "1", "--num-points", "64"]
    return "".join(desenat(*line, *shorter * (line[0] == "train")) for line in commands(page))


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """A folder of scans, after the commands of the first page with shorter training, and their output."""
    folder = tmp_path_factory.mktemp("tutorial")
    for seed, split in enumerate(["train", "test"]):
        shapes = synthetic_shapes(20, num_points=100, seed=seed)
        for number in (0, 1, 10, 11):
            file = folder / "scans" / shapes.classes[shapes.labels[number]] / split / f"{number}.xyz"
            file.parent.mkdir(parents=True, exist_ok=True)
            np.savetxt(file, shapes.points[number])
    header = "ply\nformat ascii 1.0\nelement vertex 100\n" + "".join(f"property float {x}\n" for x in "xyz")
    np.savetxt(folder / "new_scan.ply", shapes.points[0], header=f"{header}end_header", comments="")
    with pytest.MonkeyPatch.context() as change:
        change.chdir(folder)
        return folder, run_commands(ROOT / "docs" / "index.md")


@pytest.mark.filterwarnings("ignore:.* has only")
@pytest.mark.slow
def test_the_readmes_commands_run_and_write_what_they_name(tutorial, tmp_path, monkeypatch):
    """Beside the first page's files, they may use new_scans/."""
    shutil.copytree(tutorial[0] / "scans", tmp_path / "scans")
    shutil.copy(tutorial[0] / "new_scan.ply", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DESENAT_CACHE", str(tmp_path / "cache"))
    shutil.copytree(next(Path("scans").glob("*/test")), "new_scans")
    assert "new_scan.ply\t" in run_commands(ROOT / "README.md")
    words = [word for line in commands(ROOT / "README.md") for word in line]
    written = [name for flag, name in pairwise(words) if flag in ("--out", "--json")]
    assert [name for name in written if not Path(name).exists()] == []


def test_the_first_page_explains_the_words_that_its_commands_print(tutorial):
    folder, printed = tutorial
    assert (folder / "report.html").exists()
    table = (ROOT / "docs" / "index.md").read_text(encoding="utf-8").split("| You see |")[1].split("\n\n")[0]
    words = [word for cell in re.findall(r"^\| (.*?) \|", table, re.M) for word in cell.split(", ")]
    assert "mOA" in words
    assert [word for word in words if word not in printed] == []


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
@pytest.mark.slow
def test_python_examples_run_in_order(page, tutorial, tmp_path, monkeypatch):
    shutil.copytree(tutorial[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    names, modules = {}, []
    with patch.dict(METHODS):
        for block in blocks(page, "python"):
            # A block that starts with a file's name is that file.
            if file := re.match(r"# (\w+)\.py\n", block):
                Path(f"{file[1]}.py").write_text(block, encoding="utf-8")
                monkeypatch.syspath_prepend(tmp_path)
                modules.append(file[1])
            else:
                exec(compile(block, page.name, "exec"), names)
    for module in modules:
        assert sys.modules.pop(module, None), f"no example imports {module}"
    assert "loss" not in names or names["loss"].isfinite()


def test_the_example_of_a_study_is_planned(tutorial, tmp_path):
    (study,) = blocks(ROOT / "docs" / "training.md", "toml")
    (tmp_path / "mine.toml").write_text(study, encoding="utf-8")
    where = ["--data", str(tutorial[0] / "scans"), "--out", str(tmp_path)]
    assert "gentle" in desenat("study", str(tmp_path / "mine.toml"), *where, "--dry-run")


def test_every_command_parses_and_every_flag_exists():
    program = get_command(app).commands
    every = [get_command(app), *program.values()]
    flags = {flag for each in every for one in each.params for flag in one.opts + one.secondary_opts}
    for page in PAGES:
        for name, *arguments in commands(page):
            program[name].make_context(name, arguments)
        quoted = re.findall(r"`([^`\n]+)`", page.read_text(encoding="utf-8"))
        quoted = [text for text in quoted if not text.startswith("pytest ")]
        assert set(re.findall(r"--\w[\w-]*", " ".join(quoted))) <= flags | {"--help"}, page.name


def test_readme_links_lead_to_files():
    links = re.findall(r"\]\((?!https:)([^)#]+)", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert links
    assert [link for link in links if not (ROOT / link).exists()] == []


def test_the_tables_agree_with_the_raw_results():
    for path, text in results_page.pages():
        assert path.read_text(encoding="utf-8") == text, "run: python -m bench.results_page"


def test_an_unfinished_study_shows_the_results_that_it_has(tmp_path, monkeypatch):
    (tmp_path / "begun").mkdir()
    for name in ("desenat_plus.seed0.pointcloud_c", "standard.seed0.modelnet40_c"):
        shutil.copy(ROOT / f"bench/results/modelnet40/pointnet2_tiny.{name}.json", tmp_path / "begun")
    monkeypatch.setattr(study_tables, "RESULTS", tmp_path)
    assert not study_tables.read("absent")
    assert study_tables.summary(study_tables.read("begun")).splitlines()[2:] == [
        "| `standard` | strict | 1 | – | – | 71.2 |",
        "| `desenat_plus` | open | 1 | 88.1 | 84.2 | – |",
    ]
