"""The `desenat` program, also as `python -m desenat_integrations` for `torchrun -m`."""

import sys
import warnings

from desenat_integrations._support.allocator import keep_freed_memory
from desenat_integrations._support.extras import train_extra
from desenat_integrations._support.text import printable


def main() -> None:
    """Run a command. A fault in its input ends it with one message and exit code 1."""
    keep_freed_memory()
    warnings.formatwarning = lambda message, *_, **__: f"warning: {_as_text(message)}\n"
    try:
        with train_extra():
            from desenat_integrations.cli import app

            app(prog_name="desenat")
    except (ValueError, OSError, ImportError, FloatingPointError) as error:
        sys.exit(f"error: {_as_text(error)}")


def _as_text(message: object) -> str:
    """Messages quote users' names, and some have several lines."""
    return "\n".join(map(printable, str(message).split("\n")))


if __name__ == "__main__":
    main()
