"""Where a file lies in this process's memory."""

from typing import NamedTuple


class Mapping(NamedTuple):
    """`path` and `offset` hold only for a file that `system.is_mapping_of` accepts."""

    start: int
    end: int
    offset: int
    inode: int
    """0 if the system does not say."""
    path: bytes
