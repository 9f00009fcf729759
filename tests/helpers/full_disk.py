"""Simulate a full disk with a file size limit, which also applies to the writes of native code."""

import sys
from contextlib import contextmanager
from unittest.mock import patch

import pytest

resource = pytest.importorskip("resource")


@contextmanager
def limit_file_size(byte_count):
    """Make writes beyond `byte_count` fail. Python ignores the signal."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, previous_limits[1]))
    try:
        with patch.object(sys, "dont_write_bytecode", True):  # Python 3.13.0 would cache truncated bytecode
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)
