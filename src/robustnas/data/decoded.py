"""Image files as a store of images. Each is decoded once, when it is needed, into the cache."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from robustnas.core.containers import core_count
from robustnas.core.progress import progress
from robustnas.core.seeds import digest
from robustnas.data.cache import RecordFile, cache_of, file_stamps
from robustnas.data.dataset import DiskImages, Indices, Pixels, Split
from robustnas.data.hashing import positions
from robustnas.data.pictures import UnreadablePictureError, content_hash, read_header, read_picture
from robustnas.data.reading import Reading
from robustnas.data.scales import Scale, covering_scale
from robustnas.data.sizes import natural_size
from robustnas.networks.graph import Shape

Found = TypeVar("Found")
_DECODER_VERSION = 2
_CHUNK = 128
_CHUNKS_BETWEEN_SYNCS = 32
_STAMP = np.dtype("<u8")
_CONTENT = np.dtype([("stamp", _STAMP), ("hash", "<u8")])
_SIZE = [("height", "<i4"), ("width", "<i4"), ("colour", "?")]
_HEADER = np.dtype(
    [("stamp", _STAMP), *_SIZE, ("deep", "?"), ("whole", "?"), ("low", "<f8"), ("high", "<f8")]
)


class PictureFiles:
    """A row is a place in `paths`. Failures are never cached, so such a file is tried again next time."""

    def __init__(self, origin: Path, paths: Sequence[str], reading: Reading) -> None:
        self.paths = paths
        self.unreadable = np.zeros(len(paths), dtype=bool)
        self.image_shape: Shape = (reading.channels or 3, *(reading.size or (1, 1)))
        self.scale: Scale | None = None
        self._reading = reading
        self._folder = cache_of(origin)
        self._hashes = np.zeros(len(paths), dtype=np.uint64)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        channels, height, width = self.image_shape
        return len(self.paths), height, width, channels

    @property
    def decoding(self) -> str:
        return f"cropped={self._reading.cropped} scale={self.scale}"

    def __getitem__(self, rows: Indices) -> Pixels:
        split = self.decoded(Split(self, rows, rows))
        if len(split) < len(rows):
            raise UnreadablePictureError(f"Could not read {self._reading.skipped[-1]}. Fix or remove it.")
        return split.pixels()

    def survey(self, rows: Indices) -> None:
        """Choose the shape and the scale of the whole set from the headers of `rows`."""
        reading = self._reading
        headers, _ = self._remembered("headers", _HEADER, rows, read_header)
        sizes = list(zip(headers["height"].tolist(), headers["width"].tolist(), strict=True))
        channels = reading.channels or (3 if headers["colour"].any() else 1)
        self.image_shape = channels, *natural_size(sizes, reading)
        if len(deep := headers[headers["deep"]]) and not reading.legacy:
            low, high = float(deep["low"].min()), float(deep["high"].max())
            self.scale = reading.scale_or(covering_scale(low, high, whole=bool(deep["whole"].all())))
            reading.warn_if_clipped(low, high, self.scale)

    def named(self, content: int) -> list[str]:
        """The files, of those hashed so far, that show one image."""
        return [self.paths[row] for row in np.flatnonzero(self._hashes == content).tolist()]

    def identified(self, split: Split) -> Split:
        """The readable part of `split`, with its hashes."""
        found, readable = self._remembered("contents", _CONTENT, split.rows, lambda p: (content_hash(p),))
        split = split.subset(np.flatnonzero(readable))
        self._hashes[split.rows] = found["hash"]
        return replace(split, contents=self._hashes[split.rows])

    def decoded(self, split: Split) -> Split:
        """The readable part of `split`, streaming from the cache."""
        key = digest(_DECODER_VERSION, self.image_shape, self.decoding, self._reading.legacy)[:16]
        pixels = RecordFile(self._folder / f"{key}.bytes", np.dtype((np.uint8, self.shape[1:])))
        index = RecordFile(self._folder / f"{key}.index", _STAMP)
        stamps = file_stamps(self.paths[row] for row in split.rows)
        with FileLock(self._folder / "lock"):
            whole = min(len(pixels), len(index))
            pixels.keep(whole)
            index.keep(whole)
            missing = np.flatnonzero(positions(index.read(), stamps) < 0)
            missing = missing[np.argsort(split.rows[missing])]  # files are quickest read in their order
            self._decode(split.rows[missing], stamps[missing], pixels, index)
            slots = positions(index.read(), stamps)
            store = DiskImages(pixels.path, (len(index), *self.shape[1:]))
        usable = self.identified(split.subset(np.flatnonzero(slots >= 0)))
        return replace(usable, store=store, rows=slots[(slots >= 0) & ~self.unreadable[split.rows]])

    def _decode(self, rows: Indices, stamps: NDArray[Any], pixels: RecordFile, index: RecordFile) -> None:
        contents = RecordFile(self._folder / "contents", _CONTENT)
        cropped, legacy = self._reading.cropped, self._reading.legacy

        def read(path: str) -> tuple[Pixels, int]:
            return read_picture(path, self.image_shape, cropped=cropped, scale=self.scale, legacy=legacy)

        written: list[tuple[int, int]] = []
        with pixels.path.open("ab") as file:

            def commit() -> None:
                file.flush()
                os.fsync(file.fileno())  # the index must never name pixels that a crash could lose
                records = np.array(written, dtype=_CONTENT)
                contents.append(records)
                index.append(records["stamp"])
                written.clear()

            for place, (image, content) in self._each(read, rows, "Decoding images"):
                file.write(image.tobytes())
                written.append((stamps[place], content))
                if len(written) == _CHUNK * _CHUNKS_BETWEEN_SYNCS:
                    commit()
            if written:
                commit()

    def _remembered(
        self, name: str, dtype: np.dtype[Any], rows: Indices, read: Callable[[str], tuple[Any, ...]]
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """The records of those of `rows` that can be read, and which those are."""
        file, stamps = RecordFile(self._folder / name, dtype), file_stamps(self.paths[row] for row in rows)
        with FileLock(self._folder / "lock"):
            missing = np.flatnonzero(positions(file.read()["stamp"], stamps) < 0)
            found = self._each(read, rows[missing], "Reading images")
            file.append(np.fromiter(((stamps[missing[place]], *values) for place, values in found), dtype))
            records = file.read()
        places = positions(records["stamp"], stamps)
        readable = (places >= 0) & ~self.unreadable[rows]
        return records[places[readable]], readable

    def _each(self, read: Callable[[str], Found], rows: Indices, label: str) -> Iterator[tuple[int, Found]]:
        """Places in `rows`, with what `read` gives for them. The files that fail are noted."""

        def attempt(part: Indices) -> list[Found | UnreadablePictureError]:
            results: list[Found | UnreadablePictureError] = []
            for row in rows[part]:
                try:
                    results.append(read(self.paths[row]))
                except UnreadablePictureError as error:
                    results.append(UnreadablePictureError(str(error)))  # without the frames that hold pixels
            return results

        places, count = np.flatnonzero(~self.unreadable[rows]), min(core_count(), 16)
        if not len(places):
            return
        with (
            warnings.catch_warnings(action="ignore"),
            ThreadPoolExecutor(count) as threads,
            progress(label, len(places)) as advance,
        ):
            for start in range(0, len(places), _CHUNK):
                parts = np.array_split(places[start : start + _CHUNK], 2 * count)
                for part, results in zip(parts, threads.map(attempt, parts), strict=True):
                    for place, result in zip(part, results, strict=True):
                        if isinstance(result, UnreadablePictureError):
                            self.unreadable[rows[place]] = True
                            self._reading.skipped.append(str(result))
                        else:
                            yield place, result
                    advance(len(part))
