"""A disk that fills up, without filling one."""

import resource
from contextlib import contextmanager


@contextmanager
def disk_full(path, room):
    """Let no file grow to more than `room` bytes beyond this one's size."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
