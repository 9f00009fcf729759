"""Measure the peak resident memory of a 1080p animation or a 4K still, on Linux.

    python benchmarks/peak_memory.py animation
    python benchmarks/peak_memory.py still

The scene is Blender's default cube with two samples, so the figure is that of the frame's size, and not of a scene.
"""

import argparse
import resource
import tempfile

import bpy

import renderflow
from renderflow.blender_addon.render.planning import set_guide_samples
from renderflow.capture.blend_files import run_render, set_resolution


def render_animation(scene: bpy.types.Scene) -> None:
    """Render the frame between two keyframes, in a shot of three frames."""
    set_resolution(scene, 1920, 1080)
    set_guide_samples(scene, 1)
    scene.renderflow.keyframe_interval, scene.frame_start, scene.frame_end = 2, 3, 3
    other_camera = scene.camera.copy()
    scene.collection.objects.link(other_camera)
    for frame_number, camera in ((1, other_camera), (2, scene.camera), (5, other_camera)):
        scene.timeline_markers.new("Cut", frame=frame_number).camera = camera
    bpy.data.objects["Cube"].driver_add("location", 0).driver.expression = "frame / 100"
    with tempfile.TemporaryDirectory() as output_directory:
        scene.render.filepath = f"{output_directory}/"
        run_render(animation=True)


def render_still(scene: bpy.types.Scene) -> None:
    set_resolution(scene, 3840, 2160)
    run_render()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["animation", "still"])
    parser.add_argument("--no-prefilter", action="store_true", help="denoise in a third of the time")
    options = parser.parse_args()
    renderflow.register()
    scene = bpy.context.scene
    scene.render.engine, scene.cycles.samples = "RENDERFLOW", 2
    if options.no_prefilter:
        scene.cycles.denoising_prefilter = "NONE"
    (render_animation if options.job == "animation" else render_still)(scene)
    print(f"{options.job}: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB", flush=True)
    renderflow.unregister()


if __name__ == "__main__":
    main()
