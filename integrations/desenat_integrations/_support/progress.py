"""The one progress bar."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")


def with_progress(
    items: Iterable[Item], description: str, *, show: bool, total: int | None = None
) -> Iterable[Item]:
    """Show a bar with the time left on a terminal's standard error. Logs and pipes get none."""
    console = Console(stderr=True)
    if not (show and console.is_terminal):
        return items
    return track(items, description, total=total, console=console, transient=True)
