"""The translation of import errors."""

from importlib import import_module

import pytest

from renderflow.errors import RenderFlowError, translate_import_errors


@pytest.mark.parametrize(("winerror", "expected_cause"), [(1114, r"Visual C\+\+ runtime"), (126, "shared libraries")])
def test_shared_library_failure_names_its_cause(tmp_path, monkeypatch, winerror, expected_cause):
    source = f"error = OSError('Error loading c10.dll')\nerror.winerror = {winerror}\nraise error"
    (tmp_path / "broken_package.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RenderFlowError, match=rf"{expected_cause}.*c10\.dll"), translate_import_errors():
        import_module("broken_package")


def test_os_error_outside_an_import_propagates(tmp_path):
    with pytest.raises(FileNotFoundError), translate_import_errors():
        (tmp_path / "missing.png").read_bytes()
