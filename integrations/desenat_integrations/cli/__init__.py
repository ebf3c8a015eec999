"""The commands. Each lives in the file of its name, and imports torch only once it runs."""

from importlib import import_module
from pkgutil import iter_modules

import typer

app = typer.Typer(
    help="Train and measure point-cloud classifiers that hold up under corruption.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for _module in iter_modules(__path__):
    if not _module.name.startswith("_"):
        app.command()(getattr(import_module(f"{__name__}.{_module.name}"), _module.name))
