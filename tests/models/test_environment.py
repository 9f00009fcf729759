"""The environment variables that affect torch and the Hugging Face client."""

import os
import subprocess
import sys

import pytest
from huggingface_hub import constants

from renderflow.models.hub import MAX_ETAG_TIMEOUT_SECONDS, download_hub_file


@pytest.mark.parametrize(("user_setting", "expected"), [({}, "1"), ({"THP_MEM_ALLOC_ENABLE": "0"}, "0")])
def test_huge_pages_default_to_enabled_before_torch_is_imported(user_setting, expected):
    environment = {name: value for name, value in os.environ.items() if name != "THP_MEM_ALLOC_ENABLE"}
    code = "import os, sys, renderflow; print(os.environ['THP_MEM_ALLOC_ENABLE'], 'torch' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], env=environment | user_setting, text=True)
    assert output.split() == [expected, "False"]


@pytest.mark.parametrize(("timeout", "expected"), [(1_500_000_000, MAX_ETAG_TIMEOUT_SECONDS), (30, 30)])
def test_download_clamps_the_etag_timeout(monkeypatch, timeout, expected):
    request_timeouts = []

    def record_timeout(repository, file_name, **options):
        request_timeouts.append(constants.HF_HUB_ETAG_TIMEOUT)
        return file_name

    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", timeout)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", record_timeout)
    download_hub_file("owner/repository", "model.safetensors")
    assert request_timeouts == [expected]
