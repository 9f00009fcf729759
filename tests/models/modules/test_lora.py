"""A DiT block applies every LoRA of its adapter, or raises."""

import pytest
import torch

from renderflow.models.config import DiTConfig
from renderflow.models.modules.dit import WanBlock
from renderflow.models.modules.lora import VALID_LORA_NAMES, BlockAdapter, LoRA

WIDTH = 12


class StubAdapter(BlockAdapter):
    """Nonzero LoRAs under `attribute_names`, and no cross-attention."""

    def __init__(self, declared_names, attribute_names):
        super().__init__()
        self.LORA_NAMES = declared_names
        for name in attribute_names:
            lora = LoRA(WIDTH, WIDTH, rank=2)
            torch.nn.init.normal_(lora.up)
            self.add_module(name, lora)

    def attend(self, tokens, context):
        return torch.zeros_like(tokens)


def run_block(adapter):
    """Return the output of the same random block on the same random input."""
    torch.manual_seed(0)
    block = WanBlock(DiTConfig(width=WIDTH, head_count=1, ffn_width=WIDTH))
    return block(torch.randn(1, 1, 4, 4, WIDTH), torch.randn(1, 3, WIDTH), torch.randn(1, 6, WIDTH), adapter)


@pytest.mark.parametrize("name", VALID_LORA_NAMES)
def test_each_lora_changes_the_output(name):
    assert not torch.allclose(run_block(StubAdapter((name,), (name,))), run_block(None), atol=1e-3)


def test_adapter_without_loras_does_not_change_the_output():
    torch.testing.assert_close(run_block(StubAdapter((), ())), run_block(None))


@pytest.mark.parametrize(
    ("declared_names", "attribute_names", "expected_message"),
    [
        (("lora_q",), ("query_lora",), "its LoRA attributes are .*query_lora"),
        (("lora_q", "lora_k"), ("lora_q",), "LORA_NAMES is .*lora_k"),
        ((), ("lora_q",), "its LoRA attributes are .*lora_q"),
        (("query_lora",), ("query_lora",), "got 'query_lora'"),
    ],
    ids=["renamed attribute", "missing attribute", "undeclared attribute", "unknown name"],
)
def test_mismatched_lora_name_raises(declared_names, attribute_names, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        run_block(StubAdapter(declared_names, attribute_names))


def test_requesting_an_unknown_lora_raises():
    with pytest.raises(ValueError, match="got 'lora_query'"):
        StubAdapter(("lora_q",), ("lora_q",)).get_lora("lora_query")
