"""Finding things by name: ours in a table, and a user's own by an import."""

import pkgutil
import sys
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any


def check_name(kind: str, name: object, known: Collection[str]) -> None:
    if isinstance(name, str) and name in known:
        return
    nearest = get_close_matches(str(name), known, n=1, cutoff=0.4)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise ValueError(f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}")


def import_object(kind: str, name: str) -> Any:
    """Import `package.module:Name`, which is also looked for in the current directory."""
    # A console script, unlike `python -m`, starts without the current directory on its path.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ImportError(f"cannot import {kind} {name!r} as package.module:Name: {error}") from error
