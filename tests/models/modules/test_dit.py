"""The DiT, its blocks and their attention."""

import torch
from diffusers import WanTransformer3DModel

from renderflow.models.config import DiTConfig
from renderflow.models.modules.attention import Attention, SourceFrames
from renderflow.models.modules.dit import DiT, WanBlock


def test_block_matches_diffusers():
    wan = WanTransformer3DModel(num_attention_heads=2, attention_head_dim=32, text_dim=8, ffn_dim=48, num_layers=1)
    for parameter in wan.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    block = WanBlock(DiTConfig(width=64, head_count=2, ffn_width=48, window_size=None))
    block.load_state_dict(wan.blocks[0].state_dict())
    tokens, context, modulation = torch.randn(2, 3, 4, 5, 64), torch.randn(2, 7, 64), torch.randn(2, 6, 64)
    expected = wan.blocks[0](tokens.flatten(1, 3), context, modulation, wan.rope(torch.empty(2, 16, 3, 8, 10)))
    torch.testing.assert_close(block(tokens, context, modulation).flatten(1, 3), expected, atol=2e-4, rtol=1e-4)


def test_windowed_attention_matches_global_attention_on_each_unpadded_window():
    windowed_block = WanBlock(DiTConfig(window_size=4), window_shift=2)
    global_block = WanBlock(DiTConfig(window_size=None))
    global_block.load_state_dict(windowed_block.state_dict())
    tokens, context, modulation = torch.randn(1, 2, 7, 9, 96), torch.randn(1, 3, 96), torch.randn(1, 6, 96)
    output = windowed_block(tokens, context, modulation)
    for rows, columns in (slice(0, 2), slice(2, 6)), (slice(6, 7), slice(6, 9)):
        expected = global_block(tokens[:, :, rows, columns], context, modulation)
        torch.testing.assert_close(output[:, :, rows, columns], expected, atol=1e-4, rtol=1e-4)


def test_output_depends_on_the_conditioning():
    dit, tokens, world = DiT(DiTConfig()), torch.randn(1, 1, 4, 4, 96), torch.rand(1, 3, 16, 32)
    baseline = dit(tokens, torch.zeros(1), world)
    assert not torch.allclose(dit(tokens, torch.zeros(1), world.flip(3)), baseline)
    assert not torch.allclose(dit(tokens, torch.full((1,), 0.5), world), baseline)


def test_source_attention_depends_on_frame_offsets_but_not_on_source_order():
    attention, tokens, source_tokens = Attention(96, 3), torch.randn(2, 1, 3, 5, 96), torch.randn(2, 3, 3, 5, 96)
    frame_offsets = torch.tensor([[-3.0, 1, 5], [-7, 0, 1]])

    def attend_to_sources(source_tokens, frame_offsets, batch_size=2):
        sources = SourceFrames(source_tokens[:batch_size], frame_offsets[:batch_size])
        return attention.attend_in_windows(tokens[:batch_size], 2, 0, sources)

    expected = attend_to_sources(source_tokens, frame_offsets)
    torch.testing.assert_close(attend_to_sources(source_tokens.flip(1), frame_offsets.flip(1)), expected)
    torch.testing.assert_close(attend_to_sources(source_tokens, frame_offsets, batch_size=1), expected[:1])
    assert not torch.allclose(attend_to_sources(source_tokens, frame_offsets.flip(1)), expected, atol=1e-3)
