"""LAS, and its compressed form LAZ."""

import io
import struct
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from desenat_integrations._support.extras import train_extra
from desenat_integrations.data.columns import XYZ
from desenat_integrations.data.formats.records import Table, check_declared
from desenat_integrations.data.limits import check_size

_SHORTEST_HEADER, _SHORTEST_RECORD = 227, 54
# How many layers each point format of LAS 1.4 is compressed in, before one for each extra byte.
_LAYERS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}


def read_las(path: Path, max_bytes: int) -> Table:
    with train_extra():
        import laspy
        import lazrs

    content = path.read_bytes()
    _check_header(content)
    # The parallel decoder's threads would not survive a DataLoader's fork.
    with laspy.open(io.BytesIO(content), laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False) as reader:
        header = reader.header
        count, size, start = header.point_count, header.point_format.size, header.offset_to_point_data
        if header.are_points_compressed:
            check_size(count * size, max_bytes)
            packing = header.vlrs.get("LasZipVlr")
            if not packing or lazrs.LazVlr(packing[0].record_data).item_size() != size:
                raise ValueError("it is damaged: its compression does not match its point format")
            _check_chunks(path, content, header)
        else:
            ends = [header.start_of_first_evlr, header.start_of_waveform_data_packet_record, len(content)]
            end = min(end for end in ends if end > start or end == len(content))
            check_declared(path, (end - start) // size, count, "points")
        try:
            points = reader.read_points(count)
        except (KeyboardInterrupt, SystemExit):
            raise
        # A panic in the decoder is no Exception.
        except BaseException as error:
            raise ValueError(f"it is cut short or damaged ({error})") from None
    names = [*XYZ, *(name for name in header.point_format.dimension_names if name not in ("X", "Y", "Z"))]
    columns: dict[str, np.ndarray] = {}
    for name in names:
        values = np.asarray(points[name])
        columns |= {name: values} if values.ndim == 1 else {f"{name}_{i}": v for i, v in enumerate(values.T)}
    # LAZ has no checksum, and damage decodes to points far from the rest.
    if count and header.are_points_compressed:
        for axis, low, high, step in zip(XYZ, header.mins, header.maxs, header.scales, strict=True):
            if columns[axis].min() < low - step or columns[axis].max() > high + step:
                warnings.warn(f"{path} may be damaged: its {axis} passes its header's bounds", stacklevel=2)
                break
    return Table(columns)


def _check_header(content: bytes) -> None:
    """laspy would loop over however many records a damaged header declares."""
    if len(content) < _SHORTEST_HEADER or not content.startswith(b"LASF"):
        raise ValueError("it is cut short, or not valid LAS: it does not start with a LASF header")
    start, records = struct.unpack_from("<II", content, 96)
    if not _SHORTEST_HEADER + records * _SHORTEST_RECORD <= start <= len(content):
        raise ValueError("it is cut short or damaged: its header does not fit in it")


def _check_chunks(path: Path, content: bytes, header: Any) -> None:
    """The decoder allocates whatever a chunk or their table declares, and ends the process if it cannot."""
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
