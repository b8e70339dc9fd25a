"""Resolve the paths that label files, image lists and configs contain.

Such paths were often written on another machine. One that does not exist as written resolves to its longest
tail that exists near the file that contains it: `/content/toys/train/a.jpg` finds `train/a.jpg`.
"""

import functools
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from yolo3.datasets.locations import shorten_paths
from yolo3.datasets.paths import (
    IMAGE_DIRECTORY_NAMES,
    ImageDirectory,
    count_common_prefix,
    fold_name,
    fold_upload_name,
    is_image_name,
    list_directory,
    list_subdirectories,
    normalize_path,
    restore_upload_name,
    select_top_ranked,
    walk_dataset,
)
from yolo3.datasets.splits import infer_split, parse_split_name

log = logging.getLogger(__name__)

_MAX_SEARCH_DEPTH = 5
_MAX_PARENT_COUNT = 2

type _Tail = tuple[str, ...]  # the last components of a directory's path
type _SearchScope = Callable[[_Tail], list[Path]]  # returns its directories that end in a tail


class UnresolvedPath(NamedTuple):
    """The result for a path that matches no file, or several if it `is_ambiguous`."""

    cause: str
    is_ambiguous: bool = False


class _Referrer(NamedTuple):
    """A file that contains paths, and the directory that they are relative to."""

    file: Path
    base: Path


class PathResolver:
    """Resolves paths, and caches the directory listings that this needs."""

    def __init__(
        self,
        root: Path | None = None,
        image_directory: ImageDirectory | None = None,
        *,
        quiet: bool = False,
        fold: Callable[[str], str] = fold_name,
    ) -> None:
        """`root` is the data path, if that is a directory. Names with the same result of `fold` match.

        Unless `quiet` is set, the first path of each file that resolves by its tail is logged.
        """
        self._root = root
        self._image_directory = image_directory
        self._quiet = quiet
        self._fold = fold
        self._logged_files: set[Path] = set()
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self._tail_indexes: dict[Path, dict[_Tail, list[Path]]] = {}

    def resolve(
        self, paths: Sequence[str], referring_file: Path, base: Path | None = None
    ) -> list[Path | UnresolvedPath]:
        """Resolve `paths`, which `referring_file` contains, from `base` or else from that file's directory.

        An image's name may lack its suffix, have another one, or have Label Studio's upload prefixes.
        """
        referrer = _Referrer(referring_file, base or referring_file.parent)
        results = self._resolve_as_named(paths, referrer)
        restored_paths = {}
        for index, result in enumerate(results):
            if isinstance(result, UnresolvedPath):
                restored_path = restore_upload_name(paths[index])
                if restored_path != paths[index]:
                    restored_paths[index] = restored_path
        if restored_paths:
            claimed_files = set(results)
            originals = self._upload_resolver._resolve_as_named(list(restored_paths.values()), referrer)
            for index, original in zip(restored_paths, originals, strict=True):
                if isinstance(original, Path) and original not in claimed_files:
                    results[index] = original
        return results

    def get_listing(self, directory: Path) -> dict[str, list[str]]:
        """Return the names in `directory` by their folded form. Images are also listed by their stem."""
        if directory not in self._listings:
            directory_names, file_names = ([], []) if "\0" in str(directory) else list_directory(directory)
            listing: dict[str, list[str]] = {}
            for name in file_names:
                key = self._fold(name)
                listing.setdefault(key, []).append(name)
                if is_image_name(key):
                    listing.setdefault(key.rpartition(".")[0], []).append(name)
            for name in directory_names:
                listing.setdefault(self._fold(name), [name])
            self._listings[directory] = listing
        return self._listings[directory]

    @functools.cached_property
    def _upload_resolver(self) -> PathResolver:
        return PathResolver(self._root, self._image_directory, quiet=self._quiet, fold=fold_upload_name)

    def _resolve_as_named(self, paths: Sequence[str], referrer: _Referrer) -> list[Path | UnresolvedPath]:
        """Resolve `paths` without restoring upload names.

        The paths with one directory prefix resolve together, so that a missing image never resolves to an
        image of the same name elsewhere.
        """
        partitions = [path.replace("\\", "/").rstrip("/").rpartition("/") for path in paths]
        names_by_prefix: dict[str, set[str]] = defaultdict(set)
        for directory, slash, name in partitions:
            names_by_prefix[directory + slash].add(self._fold(name))
        directories_by_prefix = {}
        for prefix, names in names_by_prefix.items():
            directories = self._find_directories(prefix, names, referrer)
            if not directories:
                stems = {name.rpartition(".")[0] for name in names if is_image_name(name)}
                directories = self._find_directories(prefix, stems, referrer)
            directories_by_prefix[prefix] = directories
        return [
            self._choose_file(directory + slash, name, directories_by_prefix[directory + slash], referrer)
            for directory, slash, name in partitions
        ]

    def _find_directories(self, prefix: str, names: set[str], referrer: _Referrer) -> list[Path]:
        """Return the directories that `prefix` can refer to, each of which contains some of `names`."""
        if not names:
            return []
        tail = tuple(name for name in PurePosixPath(prefix).parts if name not in ("/", ".."))
        image_scopes = [self._make_scope(self._image_directory.path)] if self._image_directory else []
        directories = []
        if self._image_directory and not self._image_directory.is_fallback:
            directories = self._search_by_tail(image_scopes, tail, names, referrer)
        if not directories:
            inside, outside = self._find_as_written(prefix, names, referrer.base)
            if inside:
                return inside
            # For a file elsewhere, the working directory may hold another dataset with the same layout.
            if outside and tail and not self._root and referrer.base.is_relative_to(Path.cwd()):
                return outside
            scopes: Iterable[_SearchScope] = self._iter_nearby_scopes(referrer.base)
            if outside and self._root:
                scopes = [self._make_scope(self._root)]
            min_length = 1 if outside and tail else 0
            nearby = self._search_by_tail(scopes, tail, names, referrer, min_length)
            if outside and not nearby:
                return outside
            directories = nearby or self._search_by_tail(image_scopes, tail, names, referrer)
        if directories and tail and not self._quiet and referrer.file not in self._logged_files:
            self._logged_files.add(referrer.file)
            log.info(shorten_paths(f"{referrer.file}: its {prefix} is found at {directories[0]}"))
        return directories

    def _find_as_written(self, prefix: str, names: set[str], base: Path) -> tuple[list[Path], list[Path]]:
        """Return the first match of `prefix` inside the data, and the first anywhere.

        `prefix` is tried from `base`, from its parents, and last from the working directory. Each result is
        a list with at most one directory.
        """
        prefix = os.path.expanduser(prefix.replace("\0", ""))  # noqa: PTH111  (Path raises for an unknown user)
        is_upward = prefix.startswith("..")
        parents = base.parents[:_MAX_PARENT_COUNT] if prefix and not is_upward else ()
        candidates = [normalize_path(start / prefix) for start in (base, *parents)]
        inside = [
            path for path in candidates if not self._root or path.is_relative_to(self._root) or is_upward
        ]
        anywhere = [*candidates, normalize_path(Path(prefix))]
        return self._select_containing(inside, names)[:1], self._select_containing(anywhere, names)[:1]

    def _search_by_tail(
        self,
        scopes: Iterable[_SearchScope],
        tail: _Tail,
        names: set[str],
        referrer: _Referrer,
        min_length: int = 0,
    ) -> list[Path]:
        """Return the best directories that end in the longest part of `tail`, in the first scope with any.

        At least `min_length` components must match. A directory of another split than the path's is skipped.
        """
        base = referrer.base
        written_splits = {infer_split(tail[-2:]), parse_split_name(base.name)} - {None}
        referrer_split = infer_split([base.name, referrer.file.stem])
        accepted_splits = (None, referrer_split, *written_splits)

        def get_rank(directory: Path) -> tuple[bool, int]:
            has_same_split = self._infer_directory_split(directory, base) in (None, referrer_split)
            return has_same_split, count_common_prefix(directory.parts, base.parts)

        for scope in scopes:
            for start in range(len(tail) + 1 - min_length):
                directories = [
                    directory
                    for directory in self._select_containing(scope(tail[start:]), names)
                    if not written_splits or self._infer_directory_split(directory, base) in accepted_splits
                ]
                if directories:
                    return select_top_ranked(directories, get_rank)
        return []

    def _infer_directory_split(self, directory: Path, base: Path) -> str | None:
        """Return the split of the components that `directory` does not share with `base` or `images`."""
        if self._image_directory and directory.is_relative_to(self._image_directory.path):
            base = self._image_directory.path
        return infer_split(directory.parts[count_common_prefix(directory.parts, base.parts) :])

    def _iter_nearby_scopes(self, base: Path) -> Iterator[_SearchScope]:
        """Yield the scopes around `base`, from the nearest outwards."""
        search_base = self._make_scope(base)
        parents = base.parents[:_MAX_PARENT_COUNT]
        yield lambda tail: [*search_base(tail), *(parent.joinpath(*tail) for parent in parents if tail)]

        # A directory with images is a dataset of its own, and its siblings are other datasets.
        if any(is_image_name(name) for directory in search_base(()) for name in self.get_listing(directory)):
            return
        roots = [
            base.parent / name
            for name in list_subdirectories(base.parent)
            if name.lower() in (*IMAGE_DIRECTORY_NAMES, "data") or parse_split_name(name)
        ]
        if self._root:
            roots.append(self._root)
        search_siblings = self._make_scope(*roots)
        yield lambda tail: search_siblings(tail) if tail else [*search_siblings(tail), base.parent]

    def _make_scope(self, *roots: Path) -> _SearchScope:
        def search(tail: _Tail) -> list[Path]:
            key = tuple(map(fold_name, tail))
            return [directory for root in roots for directory in self._get_tail_index(root).get(key, [])]

        return search

    def _get_tail_index(self, root: Path) -> dict[_Tail, list[Path]]:
        """Return the directories under `root` by each folded tail of their paths, including the empty one."""
        if root not in self._tail_indexes:
            tail_index = defaultdict(list)
            for directory, _ in walk_dataset(root, _MAX_SEARCH_DEPTH):
                components = tuple(map(fold_name, directory.parts))
                for start in range(len(root.parts) - 1, len(components) + 1):
                    tail_index[components[start:]].append(directory)
            self._tail_indexes[root] = tail_index
        return self._tail_indexes[root]

    def _select_containing(self, directories: Iterable[Path], names: Collection[str]) -> list[Path]:
        return [
            directory
            for directory in dict.fromkeys(directories)
            if not self.get_listing(directory).keys().isdisjoint(names)
        ]

    def _choose_file(
        self, prefix: str, name: str, directories: list[Path], referrer: _Referrer
    ) -> Path | UnresolvedPath:
        """Return the one file in `directories` that the path `prefix + name` refers to."""
        base = self._image_directory.path if self._image_directory else referrer.base
        files = [file for directory in directories for file in self._match_name(directory, name)]
        if len(files) > 1:
            files = select_top_ranked(
                files, lambda file: _rank_file(file, prefix + name, referrer.file, base)
            )
        if len(files) > 1:
            cause = f"{prefix}{name} could be {files[0]} or {files[1]}; write more of its path"
            return UnresolvedPath(cause, is_ambiguous=True)
        return files[0] if files else UnresolvedPath(f"{prefix}{name}: no such file, here or near {base}")

    def _match_name(self, directory: Path, name: str) -> list[Path]:
        """Return the files in `directory` that match `name`, or only the exact matches if there are any."""
        listing = self.get_listing(directory)
        key = self._fold(name)
        matches = listing.get(key) or listing.get(key.rpartition(".")[0] if is_image_name(key) else "", [])
        if len(matches) > 1:
            matches = [match for match in matches if name in (match, match.rpartition(".")[0])] or matches
        return [directory / match for match in matches]


def _rank_file(file: Path, written_path: str, referring_file: Path, base: Path) -> tuple[bool, ...]:
    """Return the evidence that `file` is the one at `written_path`, with the strongest first."""
    referrer_split = infer_split([referring_file.stem])
    return (
        bool(referrer_split) and infer_split(file.parts[-3:-1]) == referrer_split,
        referring_file.stem.endswith(f"_{file.parent.name}"),
        written_path.endswith(os.path.relpath(file, base).replace("\\", "/")),
        file.parent.name.lower() in IMAGE_DIRECTORY_NAMES,
    )
