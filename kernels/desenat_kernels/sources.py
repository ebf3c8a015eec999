"""What a compiled kernel was made from.

numba's cache notices an edit only in a kernel's own file, and Triton's overlooks constants. So both are also
keyed on this digest.
"""

import ast
import hashlib
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path


@cache
def source_digest(file: str) -> str:
    """A digest of this file, and of each file of this project that it imports, however indirectly."""
    paths = [Path(file)]
    for path in paths:
        paths += [found for found in _imported_by(path) if found not in paths]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


@cache
def _imported_by(path: Path) -> list[Path]:
    found = []
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (prefix + alias.name for alias in node.names):
                if name.startswith("desenat_"):
                    found.append(next(filter(Path.is_file, _places(name))))
    return list(dict.fromkeys(found))


def _places(name: str) -> Iterator[Path]:
    """The files that may define a dotted name: as a module, and then as a member of one."""
    package, *parts = name.split(".")
    path = Path(find_spec(package).origin).parent.joinpath(*parts)  # type: ignore[union-attr, arg-type]
    for module in (path, path.parent):
        yield from (module / "__init__.py", module.with_suffix(".py"))
