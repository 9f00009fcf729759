"""The quality of light passes, light groups and `renderflow denoise`, against Cycles. Prints Markdown tables.

python benchmarks/passes.py SCENE.blend... [--size WxH] [--reference-samples N] [-o DIR]

Cycles' renders are cached in DIR. A light pass is scored times its color pass, as it reaches the image.
"""

import argparse
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

import bpy
import torch
from markdown_tables import print_header, print_row
from torch import Tensor

from renderflow.blender_addon import register_temporarily
from renderflow.blender_addon.render.planning import set_guide_samples
from renderflow.capture.blend_files import run_render, save_render_result, set_output_format
from renderflow.capture.console import suppress_blender_output
from renderflow.capture.overrides import override_properties
from renderflow.cli import main as run_command_line
from renderflow.cli.arguments.value_types import parse_resolution
from renderflow.core.common.color import compute_auto_exposure, error_to_psnr, linear_to_srgb, to_finite_tensor
from renderflow.core.common.frame import RGB, VECTOR_PASS_SIGNS
from renderflow.core.render.passes.names import (
    COMBINED,
    EMITTED_PASSES,
    LIGHT_PASS_COLORS,
    VECTOR,
    is_light_group,
)
from renderflow.exporters.contact_sheet import write_contact_sheet
from renderflow.exporters.exr import read_passes
from renderflow.training.common.metrics import compute_temporal_psnr
from renderflow.training.evaluation.protocol import REFERENCE_SEED, EvaluationProtocol

GUIDE_SAMPLE_COUNT, KEYFRAME_SAMPLE_COUNT, KEYFRAME_INTERVAL = 16, 128, 8
BETWEEN_FRAME, KEYFRAME = 12, 16
SCORED_FRAMES = (BETWEEN_FRAME, KEYFRAME - 1, KEYFRAME)  # flicker is measured on the step onto the keyframe
DENOISE_SAMPLE_COUNT, DENOISE_FRAMES = 32, range(BETWEEN_FRAME - 2, BETWEEN_FRAME + 3)
MAX_LIGHT_GROUP_COUNT = 10
MIN_ENERGY_FRACTION = 0.005  # of Combined; a weaker pass is not scored
SHEET_GAIN = 2

Passes = dict[str, Tensor]


def enable_passes(scene: bpy.types.Scene) -> None:
    """Enable every lobe's passes, and put the world, the lights and the emissive meshes into light groups."""
    view_layer = scene.view_layers[0]
    scene.render.use_motion_blur = False
    bpy.ops.renderflow.enable_denoise_passes()
    scene.cycles.use_animated_seed, scene.render.image_settings.color_depth = False, "32"
    set_output_format(scene, "exr")
    for lobe in ("glossy", "transmission"):
        for component in ("direct", "indirect"):
            setattr(view_layer, f"use_pass_{lobe}_{component}", True)
    emitters = [emitter for emitter in scene.objects if emitter.type == "LIGHT" or _has_emission_node(emitter)]
    for index, emitter in enumerate(filter(None, [scene.world, *emitters])):
        emitter.lightgroup = f"group{index % MAX_LIGHT_GROUP_COUNT}"
        if emitter.lightgroup not in view_layer.lightgroups:
            view_layer.lightgroups.add(name=emitter.lightgroup)


def _has_emission_node(scene_object: bpy.types.Object) -> bool:
    trees = (slot.material.node_tree for slot in scene_object.material_slots if slot.material)
    return any(node.type == "EMISSION" for tree in trees if tree for node in tree.nodes)


def render_with_cycles(scene: bpy.types.Scene, frame_number: int, sample_count: int, seed: int, path: Path) -> None:
    """Write the frame's passes to `path`, unless it exists."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        scene.render.engine = "CYCLES"
        with override_properties(lambda: scene.cycles, samples=sample_count, seed=seed, use_denoising=True):
            scene.frame_set(frame_number)
            run_render()
        save_render_result(scene, path)


def add_denoise_nodes(scene: bpy.types.Scene, pass_names: list[str]) -> bpy.types.Node:
    """Denoise each of `pass_names` with OIDN in the compositor, and return the File Output node that saves them."""
    scene.render.engine, scene.render.compositor_device = "CYCLES", "CPU"
    scene.view_layers[0].cycles.denoising_store_passes = True
    tree = scene.compositing_node_group = bpy.data.node_groups.new("Denoise", "CompositorNodeTree")
    tree.interface.new_socket("Image", in_out="OUTPUT", socket_type="NodeSocketColor")
    layers_node, file_node = tree.nodes.new("CompositorNodeRLayers"), tree.nodes.new("CompositorNodeOutputFile")
    tree.links.new(layers_node.outputs["Image"], tree.nodes.new("NodeGroupOutput").inputs[0])
    file_node.format.media_type, file_node.file_name = "MULTI_LAYER_IMAGE", "passes"
    for name in pass_names:
        denoise_node = tree.nodes.new("CompositorNodeDenoise")
        for input_name, pass_name in (("Image", name), ("Albedo", "Denoising Albedo"), ("Normal", "Denoising Normal")):
            tree.links.new(layers_node.outputs[pass_name], denoise_node.inputs[input_name])
        file_node.file_output_items.new("RGBA", name)
        tree.links.new(denoise_node.outputs[0], file_node.inputs[name])
    return file_node


def load_passes(path: Path) -> Passes:
    return {name: to_finite_tensor(pixels) for name, pixels in read_passes(path)[0].items()}


def get_term(passes: Passes, name: str) -> Tensor:
    """Return the (3, H, W) part of the image that the pass `name` stands for."""
    color_name = LIGHT_PASS_COLORS.get(name)
    return passes[name][RGB] * (passes[color_name] if color_name else 1)


def list_terms(passes: Passes) -> list[str]:
    return [name for name in passes if name in (*LIGHT_PASS_COLORS, *EMITTED_PASSES) or is_light_group(name)]


def render_scene(blend_path: Path, options: argparse.Namespace) -> tuple[dict[str, dict[int, Passes]], list[str]]:
    """Return the passes of each method by frame number, and the names of the scored passes."""
    directory = options.output / f"{blend_path.stem}-{options.size[0]}x{options.size[1]}"
    scene = EvaluationProtocol(size=options.size).open_scene(blend_path)
    enable_passes(scene)

    def render_cached(frame_number: int, sample_count: int, seed: int = 0) -> Passes:
        path = directory / f"cycles-{sample_count}" / f"{frame_number:04}.exr"
        render_with_cycles(scene, frame_number, sample_count, seed + sample_count + frame_number, path)
        return load_passes(path)

    for frame_number in DENOISE_FRAMES:
        render_cached(frame_number, DENOISE_SAMPLE_COUNT)
    methods = {"OIDN 64": {BETWEEN_FRAME: render_cached(BETWEEN_FRAME, 2 * DENOISE_SAMPLE_COUNT)}}
    methods["Reference"] = {
        number: render_cached(number, options.reference_samples, REFERENCE_SEED) for number in SCORED_FRAMES
    }
    reference = methods["Reference"][BETWEEN_FRAME]
    min_energy = MIN_ENERGY_FRACTION * reference[COMBINED][RGB].mean()
    names = [name for name in list_terms(reference) if get_term(reference, name).mean() > min_energy]

    file_node = add_denoise_nodes(scene, [name for name in names if name not in EMITTED_PASSES])
    methods |= {"Raw": {}, "OIDN": {}}
    for frame_number in SCORED_FRAMES:
        file_node.directory = str((directory / f"oidn-{frame_number}").resolve())
        with override_properties(lambda: scene.render, use_compositing=True):
            raw_passes = methods["Raw"][frame_number] = render_cached(frame_number, KEYFRAME_SAMPLE_COUNT)
        methods["OIDN"][frame_number] = raw_passes | load_passes(next(Path(file_node.directory).glob("*.exr")))
    scene.view_layers[0].cycles.denoising_store_passes = False

    output_directory = directory / "renderflow"
    shutil.rmtree(output_directory, ignore_errors=True)
    scene.render.engine, scene.cycles.samples = "RENDERFLOW", KEYFRAME_SAMPLE_COUNT
    scene.frame_start, scene.frame_end, scene.frame_step = BETWEEN_FRAME, KEYFRAME, 1
    scene.render.filepath, scene.renderflow.keyframe_interval = f"{output_directory.resolve()}/", KEYFRAME_INTERVAL
    set_guide_samples(scene, GUIDE_SAMPLE_COUNT)
    run_render(animation=True)
    methods["RenderFlow"] = {number: load_passes(output_directory / f"{number:04}.exr") for number in SCORED_FRAMES}
    inputs, denoised_directory = directory / f"cycles-{DENOISE_SAMPLE_COUNT}", output_directory / "denoised"
    run_command_line(["denoise", str(inputs), "-o", str(denoised_directory), "--frames", str(BETWEEN_FRAME)])
    methods["denoise"] = {BETWEEN_FRAME: load_passes(denoised_directory / f"{BETWEEN_FRAME:04}.exr")}
    return methods, names


def regrade(passes: Passes, gains: Mapping[str, float]) -> Tensor:
    """Return the sum of the light groups, with those in `gains` scaled."""
    return torch.stack([gains.get(name, 1) * passes[name][RGB] for name in filter(is_light_group, passes)]).sum(0)


def print_scores(scene_name: str, methods: dict[str, dict[int, Passes]], names: list[str], sheet_path: Path) -> None:
    """Print the scene's tables, and write a contact sheet of its passes."""
    references = methods["Reference"]
    exposure = compute_auto_exposure(references[BETWEEN_FRAME][COMBINED][RGB])

    def compute_error(method: str, frame_number: int, get_image: Callable[[Passes], Tensor]) -> Tensor:
        image, reference = (get_image(passes[frame_number]) for passes in (methods[method], references))
        return linear_to_srgb(image * exposure) - linear_to_srgb(reference * exposure)

    groups = sorted(filter(is_light_group, names), key=lambda name: -references[BETWEEN_FRAME][name].mean())
    rows: dict[str, Callable[[Passes], Tensor]] = {name: lambda p, name=name: get_term(p, name) for name in names}
    if len(groups) > 1:
        rows["Regrade"] = lambda passes: regrade(passes, {groups[0]: 0, groups[1]: 2})
    compared_methods = ("Raw", "OIDN", "RenderFlow")
    motion = references[KEYFRAME - 1][VECTOR] * torch.from_numpy(VECTOR_PASS_SIGNS)
    columns = [f"{measure}, {method}" for measure in ("Between", "Keyframe", "Temporal") for method in compared_methods]
    print_header(f"{scene_name}: PSNR, dB", *columns, "Between, `denoise`")
    for row_name, get_image in rows.items():
        scores = [
            error_to_psnr(compute_error(method, number, get_image))
            for number in (BETWEEN_FRAME, KEYFRAME)
            for method in compared_methods
        ]
        for method in compared_methods:
            errors = [compute_error(method, number, get_image) for number in (KEYFRAME - 1, KEYFRAME)]
            scores.append(compute_temporal_psnr(torch.stack(errors), motion))
        scores.append(error_to_psnr(compute_error("denoise", BETWEEN_FRAME, get_image)))
        print_row(row_name, *(f"{score:.1f}" for score in scores))

    print_header(scene_name, "Combined, dB", "Light passes off by", "Light groups off by", "Lowest value")
    for method in ("RenderFlow", "denoise", "OIDN 64", "OIDN"):
        passes = methods[method][BETWEEN_FRAME]
        image, terms = passes[COMBINED][RGB], {name: get_term(passes, name) for name in list_terms(passes)}
        sums = [sum(term for name, term in terms.items() if is_light_group(name) == flag) for flag in (False, True)]
        psnr = error_to_psnr(compute_error(method, BETWEEN_FRAME, lambda passes: passes[COMBINED][RGB]))
        sum_errors = (f"{(total - image).norm() / image.norm():.3%}" for total in sums)
        print_row(method, f"{psnr:.2f}", *sum_errors, f"{min(term.min() for term in terms.values()):.2g}")
    sheet_rows = [
        [
            (f"{method}: {name}", linear_to_srgb(SHEET_GAIN * exposure * get_image(methods[method][BETWEEN_FRAME])))
            for method in (*compared_methods, "Reference")
        ]
        for name, get_image in rows.items()
    ]
    write_contact_sheet(sheet_path, sheet_rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", type=Path, nargs="+")
    parser.add_argument("--size", type=parse_resolution, default="320x176")
    parser.add_argument("--reference-samples", type=int, default=2048)
    parser.add_argument("-o", "--output", type=Path, default=Path("evaluation"))
    options = parser.parse_args()
    for blend_path in options.scenes:
        with suppress_blender_output(), register_temporarily():
            methods, names = render_scene(blend_path, options)
        print_scores(blend_path.stem, methods, names, options.output / f"passes-{blend_path.stem}.png")


if __name__ == "__main__":
    main()
