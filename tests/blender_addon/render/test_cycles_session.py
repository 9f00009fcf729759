"""How final renders use Cycles: sample counts, restarts, device errors, and keyframes that release 0.1.0 shared."""

import numpy as np
import pytest

from cycles import engine as cycles_engine

from renderflow.blender_addon.render import sequence
from renderflow.capture import session
from renderflow.capture.blend_files import render_still
from renderflow.core.render import keyframe_cache
from renderflow.core.render.keyframe_cache import KeyframeCacheEntry
from renderflow.models.checkpoints import load_tensors
from renderflow.training.evaluation.protocol import render_cycles
from tests.helpers.baselines import KEYFRAME_SAMPLE_COUNT, render_converged_frame
from tests.helpers.data_files import FORMAT_1_DIRECTORY
from tests.helpers.metrics import compute_psnr
from tests.helpers.scenes import render_animation


def test_still_takes_the_scene_samples_and_matches_cycles(animated_scene, cycles_renders):
    image = render_still(animated_scene, 1)
    assert cycles_renders == [(1, KEYFRAME_SAMPLE_COUNT)]
    baseline = render_cycles(animated_scene, 1, KEYFRAME_SAMPLE_COUNT, animated_scene.cycles.seed)
    reference = render_converged_frame(animated_scene, 1, 512)
    assert compute_psnr(image, reference) > compute_psnr(baseline, reference) - 0.1


def test_still_after_an_animation_is_unchanged_with_persistent_data(animated_scene, cycles_renders, tmp_path):
    animated_scene.render.use_persistent_data, animated_scene.renderflow.keyframe_interval = True, 2
    expected = render_still(animated_scene, 1)
    render_animation(animated_scene, 1, 2, tmp_path)
    cycles_renders.clear()
    np.testing.assert_allclose(render_still(animated_scene, 1), expected, atol=1e-3)
    assert cycles_renders == [(1, KEYFRAME_SAMPLE_COUNT)]


@pytest.mark.parametrize("scene_fixture", ["scene", "animated_scene"])
def test_sequence_creates_one_cycles_session(request, scene_fixture, tmp_path, monkeypatch):
    scene, engines, create = request.getfixturevalue(scene_fixture), [], cycles_engine.create
    monkeypatch.setattr(session, "require_cycles", lambda scene: None)  # it would reject the wrapper's signature
    monkeypatch.setattr(cycles_engine, "create", lambda engine, data: engines.append(True) or create(engine, data))
    scene.renderflow.keyframe_interval = 2
    render_animation(scene, 1, 5, tmp_path)
    assert len(engines) == 1


def test_device_error_stops_the_render_and_shares_no_keyframe(animated_scene, tmp_path, monkeypatch):
    run_cycles = session.run_cycles

    def skip_keyframes(engine, depsgraph):
        """Like Cycles after a device error, return without writing a pixel."""
        if depsgraph.scene_eval.cycles.use_sample_subset:
            run_cycles(engine, depsgraph)

    monkeypatch.setattr(session, "run_cycles", skip_keyframes)
    animated_scene.renderflow.keyframe_folder = str(tmp_path / "cache")
    with pytest.raises(RuntimeError, match="Cycles failed on frame 0"):
        render_animation(animated_scene, 1, 1, tmp_path / "output")
    assert not [*tmp_path.rglob("*.exr"), *tmp_path.rglob("*.safetensors")]


def test_keyframe_with_a_standalone_guide_is_migrated_and_reused(animated_scene, cycles_renders, tmp_path, monkeypatch):
    def render_frame_1():
        cycles_renders.clear()
        return render_animation(animated_scene, 1, 1, tmp_path / "output")[1]

    animated_scene.renderflow.keyframe_interval = 2
    expected = render_frame_1()
    guide_count = len(cycles_renders) - 2
    animated_scene.renderflow.keyframe_folder = str(tmp_path / "cache")
    with monkeypatch.context() as release_behavior:
        release_behavior.setattr(sequence, "get_pattern_sample_count", lambda *_: 0)
        release_behavior.setattr(keyframe_cache, "SUBSET_GUIDE_KEY", "unused")
        render_frame_1()
    for migration_guide_count in (2, 0):
        np.testing.assert_allclose(render_frame_1(), expected, atol=1e-3)
        assert [sample_count for _, sample_count in cycles_renders] == [4] * (guide_count + migration_guide_count)


def test_format_1_keyframe_keeps_its_image_through_migration(tmp_path):
    tensors, _ = load_tensors(FORMAT_1_DIRECTORY / "keyframe.safetensors")
    entry = KeyframeCacheEntry(tmp_path, 0, "settings", 2 * tensors["guide"].numpy())
    entry.path.write_bytes((FORMAT_1_DIRECTORY / "keyframe.safetensors").read_bytes())
    assert entry.needs_migration()
    entry.migrate(tensors["guide"].numpy())
    assert not entry.needs_migration()
    np.testing.assert_array_equal(entry.load(), tensors["image"])
