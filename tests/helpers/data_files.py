"""The directories of tests/data, whose README says how each file was made."""

from pathlib import Path

FORMAT_1_DIRECTORY = Path(__file__).parent.parent / "data" / "format_1"
FORMAT_1_DATASETS = FORMAT_1_DIRECTORY / "datasets"
GOLDEN_DIRECTORY = FORMAT_1_DIRECTORY.with_name("golden")
