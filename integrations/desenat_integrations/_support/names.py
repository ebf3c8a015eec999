"""Refusing an unknown name with the nearest valid one."""

from collections.abc import Collection
from difflib import get_close_matches


def check_name(kind: str, name: object, known: Collection[str]) -> None:
    if isinstance(name, str) and name in known:
        return
    nearest = get_close_matches(str(name), known, n=1, cutoff=0.4)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise ValueError(f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}")
