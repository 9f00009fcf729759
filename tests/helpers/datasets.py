"""Helpers that generate small training datasets."""

from tests.helpers.commands import run_python


def run_dataset_command(dataset, *options):
    """Run `renderflow dataset` in a subprocess, because its workers must be spawned from a process without bpy."""
    return run_python("-m", "renderflow", "dataset", "-o", dataset, *options)


def generate_dataset(dataset, *options):
    """Run `renderflow dataset`, assert that it succeeds, and return `dataset`."""
    result = run_dataset_command(dataset, *options)
    assert result.returncode == 0, result.stderr
    return dataset
