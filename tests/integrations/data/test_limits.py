import struct
import tracemalloc
from contextlib import contextmanager

import h5py
import numpy as np
import pytest
import torch

from desenat_integrations.data import PointDataset, limits, load_dataset, save_npz
from desenat_integrations.data.synthetic import synthetic_shapes


@contextmanager
def within(size):
    """Check the peak of what Python and NumPy allocate."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


def test_an_archive_that_is_as_large_on_disk_passes_the_default_limit(tmp_path, monkeypatch):
    # The default, scaled down from 1 GiB with the archive.
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    save_npz(tmp_path / "a.npz", train=synthetic_shapes(20, num_points=64))
    assert len(load_dataset(tmp_path / "a.npz", max_bytes=10_000)) == 20
    with pytest.raises(ValueError, match=r"a\.npz.*max_bytes=9,000"):
        load_dataset(tmp_path / "a.npz", max_bytes=9000)
    np.savez_compressed(
        tmp_path / "b.npz", train_points=np.resize(np.eye(3), (20, 640, 3)), train_labels=np.zeros(20)
    )
    with pytest.raises(ValueError, match=r"b\.npz.*--max-bytes"):
        load_dataset(tmp_path / "b.npz", max_bytes=10_000)
    assert len(load_dataset(tmp_path / "b.npz", max_bytes=10**6)) == 20


def test_shards_that_expand_count_together(tmp_path):
    for number in range(5):
        with h5py.File(tmp_path / f"ply_data_train{number}.h5", "w") as file:
            file.create_dataset("data", (36_000, 2048, 3), "f4", compression="gzip")
            file.create_dataset("label", (36_000,), "u1", compression="gzip")
    with within(10**6), pytest.raises(ValueError, match=r"train0\.h5 and 4 more.*4,423,860,000.*--max-bytes"):
        load_dataset(tmp_path)
    with within(10**7), pytest.raises(ValueError, match="--max-memory"):
        load_dataset(tmp_path, max_bytes=10**10, max_memory=10**9)


def test_memory_is_checked_before_points_are_made(tmp_path, put):
    put("a/train/1.npy", np.eye(10, 6) + 1)
    with pytest.raises(ValueError, match="--num-points"):
        load_dataset(tmp_path, num_points=10**14)
    with pytest.raises(ValueError, match="need 240 bytes, past max_memory=239"):
        load_dataset(tmp_path, columns="all", max_memory=239)
    assert len(load_dataset(tmp_path, columns="all", max_memory=240)) == 1


def test_labels_far_apart_do_not_make_a_class_of_every_number(tmp_path):
    np.savez(tmp_path / "a.npz", train_points=[np.eye(3)] * 2, train_labels=[1001, 400_000])
    with pytest.raises(ValueError, match=r"a\.npz.*400,001 classes.*--max-classes"):
        load_dataset(tmp_path / "a.npz")
    assert len(load_dataset(tmp_path / "a.npz", max_classes=10**6).classes) == 400_001


HUGE = 10**9
NPY = f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({HUGE}, 3)}}\n".encode()
PCD = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 {}\nPOINTS {}\nDATA {}\n"
CLAIMS = {
    "a.npy": b"\x93NUMPY\1\0" + struct.pack("<H", len(NPY)) + NPY,
    "a.off": f"OFF\n{HUGE} {HUGE} 0\n0 0 0\n",
    "a.ply": f"ply\nformat binary_big_endian 1.0\nelement vertex {HUGE}\nproperty char x\nend_header\nab",
    "a.stl": bytes(80) + struct.pack("<I", HUGE) + bytes(50),
    "count.pcd": PCD.format(HUGE, 1, "ascii") + "0 0 0\n",
    "packed.pcd": PCD.format(1, 1, "binary_compressed").encode() + struct.pack("<III", 4, HUGE, 0),
    "a.las": b"LASF".ljust(96, b"\0") + struct.pack("<II", 227, HUGE) + bytes(200),
}


@pytest.mark.parametrize(("name", "content"), CLAIMS.items(), ids=CLAIMS)
def test_a_count_in_a_header_takes_no_memory(load, name, content):
    import laspy  # noqa: F401

    with within(10**6), pytest.raises(ValueError, match=r"cut short|damaged"):
        load(name, content)


@pytest.mark.parametrize("layout", ["npz", "compressed", "fortran", "h5", "folder"])
@pytest.mark.parametrize("count", [1, 7, 39, 64])
def test_a_subset_is_evenly_spaced_within_the_classes_and_reads_nothing_else(tmp_path, put, layout, count):
    labels = np.sort(np.random.default_rng(0).choice(3, 40, p=[0.6, 0.3, 0.1]))
    labels = labels if layout == "folder" else np.random.default_rng(0).permutation(labels)
    by_class = sorted(range(40), key=lambda row: labels[row])
    rows = sorted(by_class[i * 40 // min(count, 40)] for i in range(min(count, 40)))
    points = np.full((40, 5, 3), np.nan, np.float32, order="F" if layout == "fortran" else "C")
    points[rows] = np.random.default_rng(0).normal(size=(len(rows), 5, 3))
    path = tmp_path if layout in ("h5", "folder") else tmp_path / "a.npz"
    if layout == "folder":
        for row, cloud in enumerate(points):
            put(f"{labels[row]}/train/{row:02}.npy", cloud)
    elif layout == "h5":
        for number, part in enumerate((slice(25), slice(25, 40))):
            with h5py.File(tmp_path / f"ply_data_train{number}.h5", "w") as file:
                file.update(data=points[part], label=labels[part])
    else:
        (np.savez_compressed if layout == "compressed" else np.savez)(
            path, train_points=points, train_labels=labels
        )
    dataset = load_dataset(path, subset=count, normalize=False)
    assert (dataset.points.tolist(), dataset.labels.tolist()) == (
        points[rows].tolist(),
        labels[rows].tolist(),
    )


@pytest.mark.slow
def test_a_subset_of_a_large_archive_takes_little_memory(tmp_path):
    save_npz(
        tmp_path / "a.npz", train=PointDataset(torch.randn(1000, 1024, 3), torch.arange(1000) % 2, ["a", "b"])
    )
    with within(2 * 10**6):
        assert len(load_dataset(tmp_path / "a.npz", subset=64)) == 64


def test_a_changed_byte_in_an_archive_is_found(tmp_path):
    save_npz(path := tmp_path / "a.npz", train=synthetic_shapes(20, num_points=256))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    for split in ("train", "fit", "val"):
        with pytest.raises(ValueError, match=r"a\.npz.*CRC"):
            load_dataset(path, split, subset=None if split != "val" else 10)


def test_a_containers_limit_bounds_the_free_memory(tmp_path, put, monkeypatch):
    put("scans/a/train/1.npy")
    monkeypatch.setattr(limits, "_CONTAINER_LIMITS", [put("memory.max", "max\n"), tmp_path / "absent"])
    assert len(load_dataset(tmp_path / "scans")) == 1
    put("memory.max", "10000000\n")
    with pytest.raises(ValueError, match="--max-memory"):
        load_dataset(tmp_path / "scans")
