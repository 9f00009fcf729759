"""Stub wheels in a local directory, against which tests run the real pip."""

import os
from importlib.machinery import EXTENSION_SUFFIXES
from zipfile import ZipFile

import numpy as np


def write_wheel(directory, name, version, *requirements, extra_files=(), script_name=None):
    """Write a stub wheel whose package only defines `__version__`."""
    dist_info = f"{name}-{version}.dist-info"
    with ZipFile(directory / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for file_name in ("__init__.py", *extra_files):
            wheel.writestr(f"{name}/{file_name}", f"__version__ = {version!r}")
        requires = "".join(f"Requires-Dist: {requirement}\n" for requirement in requirements)
        wheel.writestr(f"{dist_info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}")
        wheel.writestr(f"{dist_info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        if script_name:
            wheel.writestr(f"{dist_info}/entry_points.txt", f"[console_scripts]\n{script_name} = {name}:main\n")
        wheel.writestr(f"{dist_info}/RECORD", "".join(f"{path},,\n" for path in wheel.namelist()))


def use_stub_index(directory, monkeypatch):
    """Make `directory` pip's only package source, with stubs of numpy and torch."""
    directory.mkdir()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(directory))
    monkeypatch.setenv("PIP_CONSTRAINT", "")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    for version in (np.__version__, "9.0"):
        write_wheel(directory, "numpy", version)
    for version in ("2.8.0", "2.9.0"):
        write_wheel(directory, "torch", version, "numpy", extra_files=[f"_C{EXTENSION_SUFFIXES[0]}"])
