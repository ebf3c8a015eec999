"""The one progress bar."""

from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def with_progress(
    items: Iterable[Item], description: str, *, show: bool, total: int | None = None
) -> Iterable[Item]:
    """Show a bar with the time left on a terminal's standard error. Logs and pipes get none."""
    # Here, so that a command without a bar does not wait for them.
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    if not (show and console.is_terminal):
        return items
    return track(items, description, total=total, console=console, transient=True)
