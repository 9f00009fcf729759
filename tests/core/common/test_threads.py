"""Torch on a background thread."""

from concurrent.futures import ThreadPoolExecutor

import torch

from renderflow.core.common.threads import use_single_torch_thread


def test_thread_limit_applies_only_to_calling_thread():
    default_thread_count = torch.get_num_threads()
    with ThreadPoolExecutor(1) as limited_executor, ThreadPoolExecutor(1) as later_executor:
        limited_executor.submit(use_single_torch_thread).result()
        assert limited_executor.submit(torch.get_num_threads).result() == 1
        assert later_executor.submit(torch.get_num_threads).result() == default_thread_count
