import os
import pickle
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from desenat_integrations.data import archives, disk, fingerprint, load_dataset, open_dataset, selection

POINTS = np.random.default_rng(0).normal(size=(24, 16, 4)).astype(np.float32)
LABELS = np.arange(24) // 12


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DESENAT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def folder(tmp_path, put):
    for row, cloud in enumerate(POINTS):
        put(f"scans/{LABELS[row]}/train/{row:02}.npy", cloud)
    return tmp_path / "scans"


@pytest.fixture
def parsed(monkeypatch):
    files, read = [], selection.read_columns
    monkeypatch.setattr(
        selection, "read_columns", lambda file, *rest: files.append(file) or read(file, *rest)
    )
    return files


@pytest.mark.parametrize("layout", ["folder", "npz", "compressed", "h5"])
@pytest.mark.parametrize(
    ("split", "options"),
    [("train", {}), ("fit", {"num_points": 8, "z_up": True, "subset": 5}), ("val", {"columns": [3, 1, 0]})],
)
def test_it_equals_the_resident_dataset(tmp_path, folder, monkeypatch, layout, split, options):
    path = {"folder": folder, "h5": tmp_path / "shards"}.get(layout, tmp_path / "a.npz")
    if layout == "h5":
        path.mkdir()
        with h5py.File(path / "ply_data_train0.h5", "w") as file:
            file.update(data=POINTS, label=LABELS)
    elif layout != "folder":
        (np.savez if layout == "npz" else np.savez_compressed)(path, train_points=POINTS, train_labels=LABELS)
    resident = load_dataset(path, split, **options)
    monkeypatch.setattr(archives, "_BLOCK_BYTES", 5 * POINTS[0].nbytes)
    for dataset in (open_dataset(path, split, **options), open_dataset(path, split, **options)):
        assert (dataset.shape, dataset.classes) == (resident.points.shape, resident.classes)
        assert dataset.fingerprint == fingerprint(resident.points, resident.labels)
        for rows in (0, -1, [1, 0, 1], torch.arange(len(resident))):
            torch.testing.assert_close(dataset[rows], resident[rows], rtol=0, atol=0)
        with pytest.raises(IndexError):
            dataset[len(resident)]


def test_workers_fetch_batches(folder):
    dataset, resident = pickle.loads(pickle.dumps(open_dataset(folder))), load_dataset(folder)
    batches = [[3, 20, 1], [23, 0]]
    loader = DataLoader(dataset, batch_size=None, sampler=batches, num_workers=1)
    torch.testing.assert_close(list(loader), [resident[rows] for rows in batches])
    torch.testing.assert_close(next(iter(DataLoader(dataset, batch_size=4))), resident[:4])


def test_files_are_parsed_once_even_by_several_at_a_time(folder, parsed):
    before = sorted(folder.rglob("*"))
    with ThreadPoolExecutor(3) as pool:
        assert len({dataset.file for dataset in pool.map(open_dataset, [folder] * 3)}) == 1
    open_dataset(folder, max_bytes=10**6, normalize=True)
    assert (len(parsed), sorted(folder.rglob("*"))) == (24, before)


@pytest.mark.parametrize("change", ["content", "added", "removed", "relabelled", "version"])
def test_a_change_replaces_the_cache(folder, cache, monkeypatch, change):
    old, file = open_dataset(folder), folder / "0" / "train" / "11.npy"
    if change == "content":
        stat = file.stat()
        np.save(file, -POINTS[11])
        os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns + 1000))
    elif change == "version":
        monkeypatch.setattr(disk, "_VERSION", disk._VERSION + 1)
    elif change == "removed":
        file.unlink()
    else:
        (shutil.copy if change == "added" else shutil.move)(file, folder / "1" / "train")
    new, resident = open_dataset(folder), load_dataset(folder)
    assert new.fingerprint == fingerprint(resident.points, resident.labels)
    assert list(cache.glob("*.points")) == [new.file] != [old.file]
    with pytest.raises(FileNotFoundError, match="open it again"):
        old[0]


@pytest.mark.slow
def test_each_choice_of_options_has_its_own_cache(folder):
    choices = [{}, {"z_up": True}, {"normalize": False}, {"columns": "all"}, {"subset": 3}, {"num_points": 4}]
    datasets = [open_dataset(folder, **options) for options in choices]
    assert len({str(dataset[1][0].tolist()) for dataset in datasets}) == len(choices)


def test_a_failed_write_leaves_no_cache(folder, cache, put):
    put("scans/1/train/23.npy", "broken")
    with pytest.raises(ValueError, match=r"23\.npy"):
        open_dataset(folder)
    assert [path for path in cache.iterdir() if path.suffix != ".lock"] == []


@pytest.mark.slow
def test_a_damaged_cache_is_never_trusted(folder):
    dataset = open_dataset(folder)
    content, index = dataset.file.read_bytes(), dataset.file.with_suffix(".index")
    for file in (dataset.file, index):
        whole = file.read_bytes()
        zeroed = [whole[:-999].ljust(len(whole), b"\0")] * (file == index)
        for damaged in (b"", whole[:-1], whole[4:], *zeroed):
            file.write_bytes(damaged)
            assert open_dataset(folder).file.read_bytes() == content
            assert torch.equal(dataset.signatures(), load_dataset(folder).signatures())
    dataset.file.write_bytes(content[:999].ljust(len(content), b"\0"))
    with pytest.raises(ValueError, match="damaged at shape 23"):
        dataset[23]
    dataset.file.write_bytes(bytes(4) + content[4:])
    with pytest.raises(ValueError, match="damaged at shape 0"):
        dataset[[1, 0]]


def test_the_cache_needs_room_outside_the_dataset(folder, monkeypatch):
    with pytest.raises(ValueError, match="inside the dataset"):
        open_dataset(folder, cache=folder / ".cache")
    usage = shutil.disk_usage(folder)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(OSError, match="needs 4,608 bytes"):
        open_dataset(folder)


def test_a_cache_repeats_the_count_of_dropped_points(tmp_path, put):
    put("scans/a/train/1.xyz", "1 2 3\n4 5 6\nnan 5 6\n")
    for _ in range(2):
        with pytest.warns(UserWarning, match="dropped 1 point"):
            open_dataset(tmp_path / "scans", drop_nan=True)


@pytest.mark.slow
def test_memory_does_not_follow_the_size_of_the_data(tmp_path, folder):
    points = np.random.default_rng(0).random((1000, 1024, 3), np.float32)
    np.savez(tmp_path / "a.npz", train_points=points, train_labels=np.zeros(1000))
    open_dataset(folder)
    tracemalloc.start()
    dataset = open_dataset(tmp_path / "a.npz", normalize=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < points.nbytes / 6
    np.testing.assert_array_equal(dataset[999][0], points[999])
