import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
EXTRAS = ["accelerate", "h5py", "jinja2", "matplotlib", "numba", "rich", "safetensors", "scipy", "triton"]
EXTRAS += ["laspy", "lazrs", "lzf", "mapbox_earcut", "platformdirs", "trimesh", "typer"]


def imported_by(folder):
    nodes = [
        node for file in (ROOT / folder).rglob("*.py") for node in ast.walk(ast.parse(file.read_bytes()))
    ]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names


def run(code, *, without=()):
    hide = f"import sys; sys.modules.update(dict.fromkeys({list(without)}))\n"
    return subprocess.run([sys.executable, "-c", hide + code], capture_output=True, text=True, timeout=300)


def requirements(*extras):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    optional = project["optional-dependencies"]
    lines = project["dependencies"] + [line for extra in extras or optional for line in optional[extra]]
    return [Requirement(line) for line in lines if not line.startswith("desenat-aug")]


def test_every_dependency_has_a_lower_bound():
    assert not [r.name for r in requirements() if not any(s.operator == ">=" for s in r.specifier)]


@pytest.mark.parametrize("platform", ["linux", "darwin", "win32"])
def test_triton_is_asked_for_on_linux_alone(platform):
    (triton,) = (r for r in requirements() if r.name == "triton")
    assert triton.marker.evaluate({"sys_platform": platform}) == (platform == "linux")


def test_the_readers_import_only_what_the_train_extra_installs():
    installed = {r.name.removeprefix("python-neo-").replace("-", "_") for r in requirements("train")}
    own = {"desenat_integrations", "desenat_kernels"}
    assert {"laspy"} <= imported_by("integrations/desenat_integrations/data") - own <= installed


@pytest.mark.slow
def test_the_core_loads_no_extra_and_no_compiler():
    result = run("import desenat_aug, sys; print(*sys.modules)")
    loaded = set(result.stdout.split())
    assert "desenat_aug" in loaded
    assert not loaded & {*EXTRAS, "desenat_integrations", "torch._dynamo"}


@pytest.mark.slow
def test_the_readme_starts_with_torch_and_numpy_alone():
    first = (ROOT / "README.md").read_text(encoding="utf-8").split("```python\n")[1].partition("```")[0]
    result = run(first + "print(loss.item())", without=EXTRAS)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout) > 0


@pytest.mark.parametrize(
    "code",
    ["from desenat_integrations import load_model", "from desenat_integrations.__main__ import main; main()"],
)
@pytest.mark.slow
def test_a_missing_extra_is_named(code):
    result = run(code, without=EXTRAS)
    assert result.returncode == 1
    assert "desenat-aug[train]" in result.stderr.splitlines()[-1]
