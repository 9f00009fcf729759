"""Comparison of two directories of rendered frames."""

import numpy as np

from renderflow.exporters.exr import read_combined
from tests.helpers.commands import list_file_names


def assert_frames_match(actual_directory, expected_directory):
    """Assert that both directories contain the same file names, and that the EXRs' Combined passes match."""
    file_names = list_file_names(actual_directory)
    assert file_names == list_file_names(expected_directory)
    for file_name in file_names:
        expected = read_combined(expected_directory / file_name)
        np.testing.assert_allclose(read_combined(actual_directory / file_name), expected, atol=1e-3)
