"""The training methods. Every file here is imported, so a new method needs only its own."""

from importlib import import_module
from pkgutil import iter_modules

from desenat_integrations._support.names import check_name
from desenat_integrations.training.methods.base import METHODS, Batch, Job, Method

__all__ = ["METHODS", "Batch", "Job", "Method"]

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")


def find_method(name: str) -> type[Method]:
    check_name("method", name, sorted(METHODS))
    return METHODS[name]
