"""LAS, and its compressed form LAZ."""

import io
import struct
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from desenat_integrations._support.extras import train_extra
from desenat_integrations.data.columns import XYZ
from desenat_integrations.data.formats.records import Table, check_declared, elements
from desenat_integrations.data.limits import check_size

_SHORTEST_HEADER = 227
# The head of a variable-length record: its user id, its kind and its length.
_RECORD = struct.Struct("<2x16sHH32x")
# Points are decoded a block at a time, so that a false count takes no memory.
_BLOCK_BYTES = 2**22
# How many layers each point format of LAS 1.4 is compressed in, before one for each extra byte.
_LAYERS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}


def read_las(path: Path, max_bytes: int) -> Table:
    with train_extra():
        import laspy
        import lazrs

    content = bytearray(path.read_bytes())
    _mend_records(content)
    # The parallel decoder's threads would not survive a DataLoader's fork.
    with laspy.open(io.BytesIO(content), laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False) as reader:
        header = reader.header
        count, size, start = header.point_count, header.point_format.size, header.offset_to_point_data
        if header.are_points_compressed:
            check_size(count * size, max_bytes)
            packing = header.vlrs.get("LasZipVlr")
            if not packing or lazrs.LazVlr(packing[0].record_data).item_size() != size:
                raise ValueError("it is damaged: its compression does not match its point format")
            end = _check_chunks(path, content, header)
        else:
            ends = [header.start_of_first_evlr, header.start_of_waveform_data_packet_record, len(content)]
            end = min(end for end in ends if end > start or end == len(content))
            check_declared(path, (end - start) // size, count, "points")
        if not count:
            return Table({})
        try:
            # Once the decoder has its table of chunks, it must not take what follows the points for more.
            reader.point_source.source.truncate(end)
            blocks = list(reader.chunk_iterator(_BLOCK_BYTES // size))
        except (KeyboardInterrupt, SystemExit):
            raise
        # A panic in the decoder is no Exception.
        except BaseException as error:
            raise ValueError(f"it is cut short or damaged, in its {count:,} points ({error})") from None
    columns: dict[str, np.ndarray] = {}
    # The first three are the stored integers, before scale and offset.
    for name in [*XYZ, *list(header.point_format.dimension_names)[3:]]:
        columns |= elements(name, np.concatenate([np.asarray(block[name]) for block in blocks]))
    withheld = columns["withheld"] != 0
    # LAZ has no checksum, and damage decodes to points far from the rest.
    if header.are_points_compressed:
        for axis, low, high, step in zip(XYZ, header.mins, header.maxs, header.scales, strict=True):
            if (((columns[axis] < low - step) | (columns[axis] > high + step)) & ~withheld).any():
                warnings.warn(f"{path} may be damaged: its {axis} passes its header's bounds", stacklevel=2)
                break
    return Table(columns, withheld=withheld)


def _mend_records(content: bytearray) -> None:
    """laspy would loop over however many records are declared, and fails on names that are not UTF-8."""
    if len(content) < _SHORTEST_HEADER or not content.startswith(b"LASF"):
        raise ValueError("it is cut short, or not valid LAS: it does not start with a LASF header")
    at, start, records = struct.unpack_from("<HII", content, 94)
    for _ in range(records):
        if at + _RECORD.size > min(start, len(content)):
            raise ValueError("it is cut short or damaged: its records do not fit in its header")
        user, kind, length = _RECORD.unpack_from(content, at)
        texts, at = [slice(at + 2, at + 18)], at + _RECORD.size
        if user.startswith(b"LASF_Spec") and kind == 4:
            # The name and the description of each extra dimension.
            texts += [slice(i + j, i + j + 32) for i in range(at, at + length - 191, 192) for j in (4, 160)]
        for text in texts:
            content[text] = content[text].decode(errors="surrogateescape").encode(errors="replace")
        at += length
    if start > len(content):
        raise ValueError("it is cut short or damaged: its header does not fit in it")


def _check_chunks(path: Path, content: bytearray, header: Any) -> int:
    """Where the chunks end. The decoder allocates what they declare, and ends the process if it cannot."""
    at, form = header.offset_to_point_data + 8, header.point_format
    table = int.from_bytes(content[at - 8 : at], "little", signed=True)
    if table == -1:
        table = int.from_bytes(content[-8:], "little", signed=True)
    if not at <= table <= len(content) - 8 or struct.unpack_from("<I", content, table + 4)[0] > len(content):
        raise ValueError("it is cut short or damaged: it has no table of its chunks")
    if form.id in _LAYERS:
        # A chunk is one raw point, its count of points, the size of each layer, and the layers.
        sizes, found = struct.Struct(f"<{form.size}x{1 + _LAYERS[form.id] + form.num_extra_bytes}I"), 0
        while at + sizes.size <= table:
            count, *layers = sizes.unpack_from(content, at)
            at, found = at + sizes.size + sum(layers), found + count
        if at > table:
            raise ValueError("it is damaged: a chunk is larger than the room for it")
        check_declared(path, found, header.point_count, "points")
    return table
