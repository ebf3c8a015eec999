"""The flags that say how data is read, which every command that reads data shares."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any

from typer import Option

_FLAGS: dict[str, tuple[type, str]] = {
    "xyz_only": (bool, "Drop the channels after xyz."),
    "columns": (str, "The columns to read, xyz first, by name or by number from 0: xyz,normals or 1,2,3."),
    "part_column": (str, "The column or property that holds each point's part, by name or by number."),
    "drop_nan": (bool, "Drop points with NaN, and count them."),
    "scale_colors": (bool, "Bring 8-bit and 16-bit colours to the range from 0 to 1."),
    "test_share": (float, "Split a folder of <class>/<file>: test on this share of each class."),
    "split_seed": (int, "The seed of that split."),
    "suffixes": (str, "Read only these of a folder's files, such as .ply,.pcd."),
    "sampling": (str, "How scans are thinned or padded: random, the default, or stratified."),
    "max_bytes": (int, "Refuse a file of one shape, or an unpacked archive, past this; usually 1 GiB."),
    "max_memory": (int, "Refuse points that take more bytes than this; usually the memory that is free."),
    "max_classes": (int, "Refuse labels that would make more classes than this; usually 10,000."),
}


def reading_flags(*only: str, without: str = "") -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these flags, or all of them. Its `**reading` receives those that the user gave."""

    def add(command: Callable[..., None]) -> Callable[..., None]:
        *own, _ = signature(command).parameters.values()
        added = [
            Parameter(
                name,
                Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[kind | None, Option(help=text)],
            )
            for name, (kind, text) in _FLAGS.items()
            if name in (only or _FLAGS) and name not in (without, *signature(command).parameters)
        ]
        names = {parameter.name for parameter in added}

        @wraps(command)
        def run(*arguments: Any, **given: Any) -> None:
            command(
                *arguments,
                **{name: value for name, value in given.items() if value is not None or name not in names},
            )

        run.__signature__ = signature(command).replace(parameters=own + added)  # type: ignore[attr-defined]
        return run

    return add
