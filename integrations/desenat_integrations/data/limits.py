"""The limits on reading, each checked before the memory is taken."""

from collections.abc import Sequence
from pathlib import Path

from desenat_integrations.options.reading import MAX_BYTES

# Real points compress by a factor of two or three, and a run of zeros by a thousand.
_EXPANSION = 10
_CONTAINER_LIMITS = [Path("/sys/fs/cgroup", name) for name in ("memory.max", "memory/memory.limit_in_bytes")]


def check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise ValueError(
            f"it holds {size:,} bytes, past the size limit max_bytes={max_bytes:,}: "
            "raise max_bytes= (--max-bytes) if you trust it"
        )


def check_unpacked(files: Sequence[Path], sizes: Sequence[int], max_bytes: int) -> None:
    """Limit what archives unpack to. Unless the user has lowered the limit, large files may pass it."""
    stored = sum(file.stat().st_size for file in set(files))
    if sum(sizes) > max(max_bytes, _EXPANSION * stored) or max(sizes) > max_bytes < MAX_BYTES:
        raise ValueError(
            f"{stored:,} bytes unpack to {sum(sizes):,}, past the size limit "
            f"max_bytes={max_bytes:,}: raise max_bytes= (--max-bytes) if you trust the data"
        )


def free_memory() -> int:
    """The bytes that the machine has free, or that a container's limit leaves this process."""
    import psutil

    limits = [file.read_text().strip() for file in _CONTAINER_LIMITS if file.exists()]
    used = psutil.Process().memory_info().rss
    return min(
        [psutil.virtual_memory().available, *(int(limit) - used for limit in limits if limit != "max")]
    )


def check_memory(shape: tuple[int, int, int], max_memory: int | None) -> None:
    """Check that float32 points `(S, N, 3+F)` fit in `max_memory`, or else in the memory that is free."""
    (shapes, points, channels), max_memory = shape, max_memory or free_memory()
    if (size := 4 * shapes * points * channels) > max_memory:
        raise ValueError(
            f"{shapes:,} shapes of {points:,} points need {size:,} bytes, past max_memory={max_memory:,}: "
            "raise max_memory= (--max-memory). To train, read fewer with subset= (--subset) or num_points= "
            "(--num-points), or stream them from disk with open_dataset (--stream)"
        )
