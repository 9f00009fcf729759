"""The render panels, drawn into a mock layout."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import bpy
import pytest

from renderflow.blender_addon import panels, wrapped_labels


@pytest.mark.parametrize("is_automatic", [True, False])
def test_every_control_exists_and_has_a_tooltip(scene, monkeypatch, is_automatic):
    monkeypatch.setattr(wrapped_labels, "get_line_length", lambda: 32)
    settings, layout = scene.renderflow, MagicMock()
    settings.auto_keyframe_interval = settings.auto_guide_samples = settings.use_scene_samples = is_automatic
    for panel in (panels.RenderFlowPanel, *panels.SubPanel.__subclasses__()):
        panel.draw(SimpleNamespace(layout=layout), bpy.context)
    properties = [
        call.args[0].bl_rna.properties[call.args[1]] for call in layout.mock_calls if call[0].endswith("prop")
    ]
    assert all(rna_property.description for rna_property in properties)
    counts = {"keyframe_interval", "keyframe_samples", "guide_samples"}
    assert counts & {rna_property.identifier for rna_property in properties} == (set() if is_automatic else counts)
    assert settings.keyframe_samples == (0 if is_automatic else scene.cycles.samples)
