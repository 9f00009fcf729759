import pytest
import torch
import torch.nn.functional as F

from renderflow.core.common.geometry import dot, normalize
from renderflow.core.photo.surface_fusion import compute_camera_rays, compute_surface_normals, fuse_depth_and_normals
from renderflow.training.common.metrics import compute_normal_error

SIZE = 64, 96
FOCAL_LENGTH = 100  # pixels


@pytest.mark.parametrize("seed", range(3))
def test_normals_remove_the_noise_from_the_depth_of_a_plane(seed):
    generator = torch.Generator().manual_seed(seed)
    direction = torch.cat([torch.rand(2, generator=generator) - 0.5, torch.ones(1)])
    normal = normalize(direction[:, None, None].expand(3, *SIZE))
    expected = -(-dot(normal, compute_camera_rays(SIZE, FOCAL_LENGTH))).log()
    noisy = expected + 0.01 * torch.randn(expected.shape, generator=generator)
    fused = fuse_depth_and_normals(noisy, normal, torch.rand(3, *SIZE, generator=generator), FOCAL_LENGTH)
    assert (fused - expected).abs().mean() < 0.001
    assert compute_normal_error(compute_surface_normals(fused, FOCAL_LENGTH), normal) < 2


def test_blurred_depth_jump_becomes_sharp_only_at_an_edge_of_the_photo():
    step = F.pad(torch.zeros(1, 64, 48), (0, 48), value=0.6)
    blurred = F.avg_pool2d(step, 5, 1, 2, count_include_pad=False)
    normal = F.pad(torch.ones(1, *SIZE), (0, 0, 0, 0, 2, 0))
    fused = fuse_depth_and_normals(blurred, normal, step.expand(3, -1, -1), FOCAL_LENGTH)
    assert fused.diff().max() > 2 * blurred.diff().max()
    assert (fused - step)[..., [0, -1]].abs().max() < 0.03
    assert fuse_depth_and_normals(blurred, normal, torch.ones(3, *SIZE), FOCAL_LENGTH).diff().max() < 0.05
