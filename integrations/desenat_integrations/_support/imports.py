"""Finding a user's own object by its name."""

import pkgutil
import sys
from pathlib import Path
from typing import Any


def import_object(kind: str, name: str) -> Any:
    """Import `package.module:Name`, which is also looked for in the current directory."""
    # A console script, unlike `python -m`, starts without the current directory on its path.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ImportError(f"cannot import {kind} {name!r} as package.module:Name: {error}") from error
