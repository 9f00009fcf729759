"""The HDR transfer function."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from renderflow.models.modules.transfer import decode_hdr, encode_hdr
from tests.helpers.network_inputs import limit_examples


@limit_examples
@given(st.floats(0, 1e6))
def test_decode_inverts_encode(radiance):
    assert float(decode_hdr(encode_hdr(torch.tensor(radiance)))) == pytest.approx(radiance, rel=1e-4, abs=1e-7)
