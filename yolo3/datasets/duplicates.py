"""Find the images that a dataset has several times under different names."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

import cv2
import numpy as np
import xxhash

from yolo3.datasets.dataset import Sample
from yolo3.errors import Yolo3Error
from yolo3.media.images import decode_image

_DECODE_HW = (256, 256)
_THUMBNAIL_HW = (32, 32)
_MAX_GRAY_DIFFERENCE = 4  # Re-encoding or resizing changes a thumbnail by no more than this.
_MAX_CANDIDATE_COUNT = 100  # More images with the same labels are the frames of a fixed camera.
_LABEL_GRID_SIZE = 50  # Boxes are compared on a grid with this many steps across the image.


def group_duplicates(samples: Sequence[Sample]) -> list[int]:
    """Return a group id for each of `samples`, which its duplicates share.

    Duplicates are files with the same bytes, and images that look the same and have the same boxes. Only
    files that share their size or their boxes with another are opened.
    """
    parents = list(range(len(samples)))  # a disjoint-set forest

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for indices in _group_equal_keys(sample.path.stat().st_size for sample in samples):
        digests = (xxhash.xxh3_128_digest(samples[index].path.read_bytes()) for index in indices)
        for positions in _group_equal_keys(digests):
            for position in positions:
                parents[indices[position]] = indices[positions[0]]
    for indices in _group_equal_keys(map(_hash_boxes, samples)):
        candidates = list({find_root(index): index for index in indices}.values())
        if 1 < len(candidates) <= _MAX_CANDIDATE_COUNT and len(samples[indices[0]].xyxy):
            for first, second in _find_near_duplicates([samples[index] for index in candidates]):
                parents[find_root(candidates[first])] = find_root(candidates[second])
    return list(map(find_root, range(len(samples))))


def remove_duplicates(samples: Sequence[Sample], others: Sequence[Sample]) -> list[Sample]:
    """Return the `samples` that have no duplicate in `others`."""
    group_ids = group_duplicates([*samples, *others])
    excluded_ids = set(group_ids[len(samples) :])
    return [
        sample for sample, group_id in zip(samples, group_ids, strict=False) if group_id not in excluded_ids
    ]


def _group_equal_keys(keys: Iterable[Hashable]) -> list[list[int]]:
    """Return the indices of each key that occurs more than once in `keys`."""
    indices_by_key = defaultdict(list)
    for index, key in enumerate(keys):
        indices_by_key[key].append(index)
    return [indices for indices in indices_by_key.values() if len(indices) > 1]


def _find_near_duplicates(samples: list[Sample]) -> Iterator[tuple[int, int]]:
    """Yield the index pairs of the `samples` whose thumbnails are nearly equal."""
    try:
        thumbnails = np.array(list(map(_read_thumbnail, samples)), np.int16)  # (N, H, W, 3)
    except Yolo3Error:
        return  # A corrupt image is reported when it is used.
    for index, thumbnail in enumerate(thumbnails):
        differences = np.abs((thumbnails[:index] - thumbnail).mean(axis=-1)).max(axis=(1, 2))
        for other_index in np.flatnonzero(differences <= _MAX_GRAY_DIFFERENCE):
            yield index, int(other_index)


def _read_thumbnail(sample: Sample) -> np.ndarray:
    pixels = decode_image(sample.path, lambda _: _DECODE_HW).pixels
    return cv2.resize(pixels, _THUMBNAIL_HW, interpolation=cv2.INTER_AREA)


def _hash_boxes(sample: Sample) -> int:
    """Return a hash of the boxes that ignores their order and the image's resolution."""
    grid_xyxy = np.rint(sample.xyxy * (_LABEL_GRID_SIZE / np.array(sample.size_hw[::-1] * 2)))
    return hash(frozenset(Counter(map(tuple, grid_xyxy.tolist())).items()))
