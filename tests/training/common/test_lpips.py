"""LPIPS, against its authors' implementation."""

from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from renderflow.models.hub import download_hub_file
from renderflow.training.common.lpips import LINEAR_WEIGHTS_PATH, VGG_FILE_NAME, VGG_REPOSITORY, Lpips

# The byte offset of every layer's float32 weights in the `lpips` package's vgg.pth, so that no test unpickles it.
REFERENCE_WEIGHT_OFFSETS = {"lin0": 6001, "lin1": 5481, "lin2": 6265, "lin3": 3425, "lin4": 1369}


@pytest.fixture(scope="module")
def lpips():
    return Lpips()


@pytest.fixture(scope="module")
def reference_package():
    return pytest.importorskip("lpips")


def test_distance_increases_with_the_noise_level(lpips):
    image = torch.linspace(0, 1, 32).expand(3, 3, 32, 32)
    noise = torch.randn(3, 32, 32, generator=torch.Generator().manual_seed(0))
    identical, low_noise, high_noise = lpips(image + noise * torch.tensor([0, 0.02, 0.2]).view(3, 1, 1, 1), image)
    assert identical == 0
    assert 0.01 < low_noise < high_noise < 1.5


def test_linear_weights_are_those_of_the_reference(reference_package):
    reference_bytes = (Path(reference_package.__file__).parent / "weights" / "v0.1" / "vgg.pth").read_bytes()
    weights = load_file(LINEAR_WEIGHTS_PATH)
    offsets = {key: reference_bytes.find(tensor.numpy().tobytes()) for key, tensor in weights.items()}
    assert offsets == REFERENCE_WEIGHT_OFFSETS


@pytest.mark.filterwarnings("ignore::UserWarning:torchvision")  # the reference uses its deprecated `pretrained`
def test_distance_matches_the_reference(lpips, reference_package):
    with torch.device("meta"):  # initializing torchvision's VGG16 would take seconds
        reference = reference_package.LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
    reference.scaling_layer = reference_package.ScalingLayer()
    with safe_open(download_hub_file(VGG_REPOSITORY, VGG_FILE_NAME), "pt") as file:
        # A key of the reference is `sliceN.LAYER_INDEX.weight`.
        vgg_weights = {key: file.get_tensor(f"features.{key.partition('.')[2]}") for key in reference.net.state_dict()}
    reference.net.load_state_dict(vgg_weights, assign=True)
    for key, weights in load_file(LINEAR_WEIGHTS_PATH).items():
        getattr(reference, key).load_state_dict({"model.1.weight": weights.view(1, -1, 1, 1)}, assign=True)

    generator = torch.Generator().manual_seed(0)
    target = torch.rand(2, 3, 32, 48, generator=generator)
    image = target.lerp(torch.rand(2, 3, 32, 48, generator=generator), torch.tensor([0.1, 0.9]).view(2, 1, 1, 1))
    with torch.no_grad():
        expected = reference(image, target, normalize=True).flatten()
    torch.testing.assert_close(lpips(image, target), expected, rtol=1e-3, atol=0)
