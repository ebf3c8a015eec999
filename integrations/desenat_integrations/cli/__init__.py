"""The commands. Each lives in the file of its name, and imports torch only once it runs."""

import atexit
import gc
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Annotated, Any

import typer

app = typer.Typer(
    help="Train and measure point-cloud classifiers that hold up under corruption.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from desenat_aug import __version__

        typer.echo(f"desenat {__version__}")
        raise typer.Exit()


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None: ...


def _import_torch() -> None:
    """Hide torch's objects from the garbage collector, which would spend half a second on them."""
    if "torch" not in sys.modules and gc.isenabled():
        gc.disable()
        try:
            import_module("torch")
            gc.freeze()
        finally:
            gc.enable()
        # At the exit the same goes for numba's. But Triton's extension reports whatever is not freed.
        atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())


def _reading_pretrained(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the folder of each `pretrained:NAME` among its runs."""

    def folder(run: Any) -> Any:
        from desenat_integrations.runs.pretrained_models import run_folder

        if isinstance(run, list):
            return [folder(each) for each in run]
        # A study's baseline is the name of a row.
        return run_folder(run) if isinstance(run, Path) else run

    @wraps(command)
    def run(**given: Any) -> None:
        _import_torch()
        runs = {name: folder(given[name]) for name in ("run", "runs", "baseline") if given.get(name)}
        command(**given | runs)

    return run


for _module in iter_modules(__path__):
    if not _module.name.startswith("_"):
        app.command()(_reading_pretrained(getattr(import_module(f"{__name__}.{_module.name}"), _module.name)))
