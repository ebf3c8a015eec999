"""Run as a script, this rewrites public_api.txt. To pin one more member, first add its dotted name there."""

import inspect
import re
import tomllib
from importlib import import_module
from pathlib import Path

import pytest
import torch
from typer.main import get_command
from typer.testing import CliRunner

import desenat_aug
from desenat_integrations import create_model, list_models, load_model
from desenat_integrations.benchmarks import BENCHMARKS
from desenat_integrations.cli import app
from desenat_integrations.defences import DEFENCES
from desenat_integrations.models import MODELS
from desenat_integrations.training.methods import METHODS
from docs.reference import public_names

PINNED = Path(__file__).with_name("public_api.txt")
PYG = "desenat_integrations.adapters.pyg"


def call(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature(bare))


def describe(name, value, members):
    """The pinned file says which members of a class are documented, as no rule can tell them from helpers."""
    yield name + call(value)
    for member in sorted(members):
        found = getattr(value, member)
        yield f"{name}.{member}{call(found) if inspect.isroutine(found) and callable(found) else ''}"


def public_api(without=None):
    pinned = PINNED.read_text(encoding="utf-8")
    for module, names in public_names().items():
        for name in names if module != without else ():
            members = re.findall(rf"^{module}\.{name}\.(\w+)", pinned, re.M)
            yield from describe(f"{module}.{name}", getattr(import_module(module), name), members)
    for name, command in sorted(get_command(app).commands.items()):
        yield from (f"desenat {name} {' '.join(each.opts + each.secondary_opts)}" for each in command.params)
    for name, method in sorted(METHODS.items()):
        if method.__module__.startswith("desenat"):
            yield f"method {name} {method.defaults}"
    for kind, names in [("model", MODELS), ("corruption", BENCHMARKS), ("defence", DEFENCES)]:
        yield from (f"{kind} {name}" for name in sorted(names))


def test_public_names_and_signatures_are_as_pinned():
    pinned = PINNED.read_text(encoding="utf-8").splitlines()
    if not hasattr(torch.jit, "script"):
        assert list(public_api(without=PYG)) == [line for line in pinned if not line.startswith(PYG)]
        pytest.skip("PyG needs torch.jit.script, which this torch lacks")
    assert list(public_api()) == pinned


def test_what_the_three_packages_export_is_documented():
    for package in ("desenat_aug", "desenat_aug.functional", "desenat_kernels", "desenat_integrations"):
        assert set(import_module(package).__all__) - {"functional"} == set(public_names()[package])


def test_the_version_is_one_everywhere():
    declared = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))
    assert desenat_aug.__version__ == declared["project"]["version"]
    assert CliRunner().invoke(app, ["--version"]).output == f"desenat {desenat_aug.__version__}\n"


@pytest.mark.slow
def test_every_listed_model_can_be_made():
    assert all(create_model(name, 3) for name in list_models())
    assert all(load_model(name).classes for name in list_models(pretrained=True))


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in public_api()), encoding="utf-8")
