"""Device selection and the out-of-memory fallback. No test here uses a real GPU."""

from unittest.mock import Mock, call

import pytest
import torch

from renderflow.errors import RenderFlowError, print_warning_once
from renderflow.models.devices import CPU, describe_selection, run_with_cpu_fallback, select_device
from tests.helpers.mock_cuda import mock_cuda

GPU = torch.device("cuda")
OUT_OF_MEMORY = torch.OutOfMemoryError("CUDA out of memory")


@pytest.fixture
def mocks(monkeypatch):
    """A parent mock that records the order of all calls, including those to `release_memory`."""
    mocks = Mock()
    monkeypatch.setattr("renderflow.models.devices.release_memory", mocks.release_memory)
    return mocks


def test_auto_selects_a_working_gpu():
    with mock_cuda():
        assert select_device() == GPU
        assert describe_selection("auto", expects_gpu=True) == ("Mock GPU (CUDA)", "")


def test_gpu_without_kernels_falls_back_to_the_cpu_with_one_warning(monkeypatch, capsys):
    print_warning_once.cache_clear()
    error = RuntimeError("CUDA error: no kernel image is available\nCompile with TORCH_USE_CUDA_DSA")
    monkeypatch.setattr(torch.nn.functional, "conv2d", Mock(side_effect=error))
    with mock_cuda():
        assert select_device() == select_device() == CPU
        [line] = capsys.readouterr().err.splitlines()
        assert "runs on the CPU" in line
        assert "no kernel image" in line
        with pytest.raises(RenderFlowError, match="no kernel image"):
            select_device("cuda")


def test_gpu_that_is_out_of_memory_is_still_selected(monkeypatch):
    monkeypatch.setattr(torch.nn.functional, "conv2d", Mock(side_effect=OUT_OF_MEMORY))
    with mock_cuda():
        assert select_device() == GPU


@pytest.mark.parametrize(("cuda_version", "expected_cause"), [(None, "without CUDA"), ("13.2", "driver for CUDA 13.2")])
def test_cpu_is_explained_only_if_the_machine_has_a_gpu(monkeypatch, cuda_version, expected_cause):
    monkeypatch.setattr(torch.version, "cuda", cuda_version)
    for backend in (torch.cuda, torch.backends.mps):
        monkeypatch.setattr(backend, "is_available", lambda: False)
    assert expected_cause in describe_selection("auto", expects_gpu=True)[1]
    assert describe_selection("auto", expects_gpu=False) == describe_selection("cpu", expects_gpu=True) == ("CPU", "")


@pytest.mark.parametrize("device", [CPU, GPU])
def test_successful_run_does_not_fall_back(mocks, device):
    assert run_with_cpu_fallback(mocks.run, device, on_fallback=mocks.on_fallback) is mocks.run.return_value
    assert mocks.mock_calls == [call.run(device)]


@pytest.mark.parametrize(
    "error", [OUT_OF_MEMORY, RuntimeError("MPS backend out of memory"), RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")]
)
def test_out_of_memory_falls_back_to_the_cpu(mocks, error):
    mocks.run.side_effect = [error, "result"]
    assert run_with_cpu_fallback(mocks.run, GPU, on_fallback=mocks.on_fallback) == "result"
    release = call.release_memory(GPU)
    assert mocks.mock_calls == [call.run(GPU), release, call.on_fallback(), release, call.run(CPU)]


def test_gpu_attempts_stop_at_the_first_success(mocks):
    mocks.attempt.side_effect = [OUT_OF_MEMORY, "result"]
    assert run_with_cpu_fallback(mocks.run, GPU, gpu_attempts=[mocks.attempt] * 3) == "result"
    assert mocks.mock_calls == [call.attempt(GPU), call.release_memory(GPU), call.attempt(GPU)]


@pytest.mark.parametrize(("device", "error"), [(GPU, RuntimeError("shape mismatch")), (CPU, OUT_OF_MEMORY)])
def test_other_errors_propagate(mocks, device, error):
    mocks.run.side_effect = error
    with pytest.raises(RuntimeError, match=str(error)):
        run_with_cpu_fallback(mocks.run, device)
    assert mocks.mock_calls == [call.run(device)]
