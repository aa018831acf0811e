"""Arrays backed by a temporary file, so that memory use does not grow with the video's length."""

import os
import threading
from bisect import bisect_left, bisect_right, insort
from contextlib import suppress
from tempfile import SpooledTemporaryFile, gettempdir
from typing import NamedTuple, Self

import numpy as np

from asdtool.errors import OutputError

_MAX_IN_MEMORY_BYTES = 8 << 20


class TemporaryStore:
    """A thread-safe, append-only anonymous file. Leaving its `with` block deletes it."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES)  # noqa: SIM115
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # a failed flush is harmless, because the data is discarded
            self._file.close()

    def append_bytes(self, data: bytes) -> int:
        """Append `data` and return its byte offset. A full disk raises `OutputError`."""
        with self._lock:
            try:
                offset = self._file.seek(0, os.SEEK_END)
                self._file.write(data)
                self._file.flush()
            except OSError as error:
                raise OutputError(
                    f"{gettempdir()}: {error.strerror}. Set TMPDIR to another temporary directory."
                ) from error
            return offset

    def read_bytes(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from byte `offset`."""
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)


class _Block(NamedTuple):
    start: int
    stop: int
    byte_offset: int


class DiskBackedArray:
    """A sparse (rows, width) array in a `TemporaryStore`. Unwritten rows read as zeros.

    One thread may read while another writes different rows.

    Args:
        store: The backing file, which many arrays can share.
        width: The number of columns.
        dtype: The element type on disk.
    """

    def __init__(self, store: TemporaryStore, width: int, dtype: type = np.float32) -> None:
        self._store = store
        self._dtype: np.dtype = np.dtype(dtype)
        self._blocks: list[_Block] = []  # sorted and disjoint
        self._lock = threading.Lock()
        self.width = width

    @property
    def stop(self) -> int:
        """The index after the last written row."""
        return self._blocks[-1].stop if self._blocks else 0

    def write(self, start: int, rows: np.ndarray) -> None:
        """Store (count, width) `rows` from index `start`. Each row may be written only once."""
        if len(rows):
            offset = self._store.append_bytes(rows.astype(self._dtype, copy=False).tobytes())
            with self._lock:
                insort(self._blocks, _Block(start, start + len(rows), offset))

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return (stop - start, width) float32 rows. Indices may be negative or past the end."""
        rows = np.zeros((stop - start, self.width), np.float32)
        row_bytes = self.width * self._dtype.itemsize
        with self._lock:
            first_index = bisect_right(self._blocks, start, key=lambda block: block.stop)
            stop_index = bisect_left(self._blocks, stop, key=lambda block: block.start)
            blocks = self._blocks[first_index:stop_index]
        for block in blocks:
            overlap_start, overlap_stop = max(start, block.start), min(stop, block.stop)
            offset = block.byte_offset + (overlap_start - block.start) * row_bytes
            data = self._store.read_bytes(offset, (overlap_stop - overlap_start) * row_bytes)
            values = np.frombuffer(data, self._dtype).reshape(-1, self.width)
            rows[overlap_start - start : overlap_stop - start] = values
        return rows

    def get_written_runs(self) -> list[tuple[int, int]]:
        """Return the (start, stop) indices of each run of consecutive written rows."""
        runs: list[tuple[int, int]] = []
        for start, stop, _ in self._blocks:
            if runs and runs[-1][1] == start:
                start = runs.pop()[0]
            runs.append((start, stop))
        return runs
