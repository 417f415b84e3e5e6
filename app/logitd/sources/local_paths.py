"""Lists the local files of a `source`, without reading any directory outside the data roots."""

import glob
import os
from collections import deque
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from logitd.sources.roots import check_inside_roots

HIDDEN_PREFIXES = (".", "_")  # metadata, such as .crc and _SUCCESS


def list_local_paths(source: str, data_roots: Sequence[str]) -> list[str]:
    """Return the files that `source` matches, and those at any depth in the directories that it matches."""
    file_paths = []
    visited_directories = set()  # real paths, because symbolic links can form a cycle
    pending_paths = deque([source] if os.path.exists(source) else _expand_glob(source, data_roots))
    while pending_paths:
        path = pending_paths.popleft()
        check_inside_roots(path, source, data_roots)
        if os.path.isfile(path):
            file_paths.append(path)
        elif os.path.isdir(path):
            real_path = os.path.realpath(path)
            if real_path not in visited_directories:
                visited_directories.add(real_path)
                pending_paths += [os.path.join(path, name) for name in _list_visible_names(path)]
    return file_paths


def _expand_glob(pattern: str, data_roots: Sequence[str]) -> Iterator[str]:
    """Yield the matches of the absolute `pattern`, as `glob.glob` would, but visit a directory once per component.

    A link that leaves `data_roots` is rejected before it is followed, so the result cannot depend on what is behind it.
    """
    base_directory = pattern
    components: list[str] = []
    while glob.has_magic(base_directory) and not os.path.isdir(base_directory):
        base_directory, component = os.path.split(base_directory)
        components.insert(0, component)

    visited_states = set()
    pending_states = deque([(base_directory, 0)])  # a path, and the number of components that it has matched
    while pending_states:
        path, index = pending_states.popleft()
        if index == len(components):
            yield path
            continue
        real_state = (os.path.realpath(path), index)
        if real_state in visited_states or not os.path.isdir(path):
            continue
        visited_states.add(real_state)
        check_inside_roots(path, pattern, data_roots)
        component = components[index]
        if not glob.has_magic(component):
            pending_states.append((os.path.join(path, component), index + 1))
            continue
        if component == "**":
            pending_states.append((path, index + 1))
        if os.access(path, os.R_OK):  # a pattern passes over a directory such as lost+found
            next_index = index if component == "**" else index + 1
            names = (name for name in _list_visible_names(path) if fnmatchcase(name, component))
            pending_states += [(os.path.join(path, name), next_index) for name in names]


def _list_visible_names(directory: str) -> list[str]:
    return sorted(name for name in os.listdir(directory) if not name.startswith(HIDDEN_PREFIXES))
