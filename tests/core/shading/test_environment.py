"""Extraction of sun lights from an environment map."""

import math

import pytest
import torch

from renderflow.core.shading.environment import compute_texel_directions, extract_suns
from renderflow.models.devices import CPU


def test_extracted_sun_preserves_energy_and_direction():
    direction, solid_angle = compute_texel_directions(128, 256, CPU)
    environment = torch.full((3, 128, 256), 0.5)
    environment[:, 30, 200] = 5000
    sky, [sun] = extract_suns(environment, torch.eye(3))
    assert sky.max() < 10
    expected_energy = float((environment[0] * solid_angle).sum())
    assert sun.power[0] + float((sky[0] * solid_angle).sum()) == pytest.approx(expected_energy)
    assert math.dist(sun.direction, (-direction[:, 30, 200]).tolist()) < 1e-3
