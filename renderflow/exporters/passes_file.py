"""Store a `Frame` as one EXR file: the output of `--save-passes`, the input of `shade`, and a dataset's frames.

Each G-buffer and guide image is a pass in the first part, and the world is a second part. `SavedPasses` adds one
numbered pass per channel of its warped sources. The camera, the lights and the guide's sample count are JSON in the
header attribute `renderflow`. The working space is in the standard attributes; a file without them is Rec. 709.
"""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..core.common.frame import Camera, ChwArray, Frame, GBuffers, Guide, SceneLight
from ..core.render.saved_passes import SavedPasses, WarpedSources, attach_warped_sources
from ..errors import RenderFlowError
from .exr import build_color_attributes, get_color_space, read_passes, split_into_channels, write_channels

FORMAT_VERSION = 1
PASSES_SUFFIX = ".passes.exr"
METADATA_ATTRIBUTE = "renderflow"
WORLD_PASS = "world"
FLOAT16_MAX = float(np.finfo(np.float16).max)

# Field name -> stored key. The keys are part of the file format, so they do not change when a field is renamed.
GBUFFER_KEYS = {
    "base_color": "base_colour",
    "material": "material",
    "diffuse_color": "diffuse_colour",
    "glossy_color": "glossy_colour",
    "transmission_color": "transmission_colour",
    "normal": "normal",
    "position": "position",
    "emission": "emission",
    "background": "background",
    "alpha": "alpha",
    "motion": "motion",
}
GUIDE_IMAGE_KEYS = {  # `sample_count` is in the metadata, as "guide_samples"
    "raw": "raw",
    "diffuse_direct": "diffuse_direct",
    "diffuse_indirect": "diffuse_indirect",
    "denoised": "denoised",
}
WARPED_IMAGE_KEYS = {  # `frame_distances` is in the metadata, as "distances"
    "sources": "sources",
    "warp_features": "cues",
    "albedo_residual": "lost_texture",
}
CAMERA_KEYS = {"to_world": "to_world", "projection": "projection"}
LIGHT_KEYS = {
    "light_type": "kind",
    "power": "power",
    "position": "position",
    "direction": "direction",
    "radius": "radius",
    "cone_angle": "cone",
    "spot_blend": "blend",
}

FLOAT32_PASSES = ("position", "motion")  # even in a half-precision file
VECTOR_PASSES = (*FLOAT32_PASSES, "normal")  # their channels are XYZW instead of RGB


def write_frame(path: Path, frame: Frame, *, half: bool = False) -> None:
    """Write `frame` atomically. With `half`, G-buffers and the guide are float16, except for FLOAT32_PASSES."""
    passes = _to_stored(frame.gbuffers, GBUFFER_KEYS)
    if frame.guide:
        passes |= _to_stored(frame.guide, GUIDE_IMAGE_KEYS)
    channels: dict[str, ChwArray] = {}
    for pass_name, image in passes.items():
        if image is None:
            continue
        if half and pass_name not in FLOAT32_PASSES:
            image = image.clip(-FLOAT16_MAX, FLOAT16_MAX).astype(np.float16)
        channels |= split_into_channels(pass_name, image, "XYZW" if pass_name in VECTOR_PASSES else "RGB")

    metadata: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "camera": _to_stored(frame.camera, CAMERA_KEYS),
        "lamps": [_to_stored(light, LIGHT_KEYS) for light in frame.lights],
        "guide_samples": frame.guide.sample_count if frame.guide else 0,
        "warped": {},  # key -> the shape of that array without its height and width
        "distances": None,
    }
    if isinstance(frame, SavedPasses):
        metadata["distances"] = frame.warped_sources.frame_distances.tolist()
        for key, array in _to_stored(frame.warped_sources, WARPED_IMAGE_KEYS).items():
            metadata["warped"][key] = array.shape[:-2]
            for index, channel in enumerate(array.reshape(-1, *frame.size)):
                channels[f"{key}{index}.Y"] = channel

    parts = [channels] if frame.world is None else [channels, split_into_channels(WORLD_PASS, frame.world)]
    write_channels(path, parts, {METADATA_ATTRIBUTE: json.dumps(metadata), **build_color_attributes(frame.color_space)})


def read_frame(path: Path) -> Frame:
    """Read a file that `write_frame` wrote. The result is a `SavedPasses` if the file has warped sources."""
    passes, header = read_passes(path)
    if METADATA_ATTRIBUTE not in header:
        raise RenderFlowError(f"{path} holds no RenderFlow passes: write them with `renderflow render --save-passes`")
    try:
        metadata = json.loads(header[METADATA_ATTRIBUTE])
        if (version := metadata["format_version"]) > FORMAT_VERSION:
            raise RenderFlowError(f"{path} has format_version {version}, from a newer RenderFlow: upgrade to read it")
        sample_count = metadata["guide_samples"]
        frame = Frame(
            gbuffers=GBuffers(**_from_stored(passes, GBUFFER_KEYS)),
            camera=Camera(**_from_stored(metadata["camera"], CAMERA_KEYS)),
            lights=tuple(SceneLight(**_from_stored(light, LIGHT_KEYS)) for light in metadata["lamps"]),
            world=passes.get(WORLD_PASS),
            guide=Guide(sample_count, **_from_stored(passes, GUIDE_IMAGE_KEYS)) if sample_count else None,
            color_space=get_color_space(header),
        )
        if not metadata.get("warped"):
            return frame
        return attach_warped_sources(frame, _read_warped_sources(passes, metadata))
    except (KeyError, TypeError, ValueError) as error:
        raise RenderFlowError(f"{path} is a damaged passes file ({error})") from error


def plan_output_paths(passes_paths: list[Path], output_directory: Path) -> dict[Path, Path]:
    """Map each output image in `output_directory` to its passes file. Raise RenderFlowError if paths collide."""
    resolved_passes_paths = {path.resolve() for path in passes_paths}
    passes_by_output: dict[Path, Path] = {}
    for passes_path in passes_paths:
        output_path = output_directory / f"{passes_path.name.removesuffix(PASSES_SUFFIX).removesuffix('.exr')}.exr"
        if output_path.resolve() in resolved_passes_paths:
            raise RenderFlowError(
                f"the image of {passes_path} would overwrite {output_path}: choose another output directory"
            )
        if (earlier_path := passes_by_output.setdefault(output_path, passes_path)) != passes_path:
            raise RenderFlowError(
                f"{earlier_path} and {passes_path} would both be written to {output_path}: shade them separately"
            )
    return passes_by_output


def _read_warped_sources(passes: Mapping[str, ChwArray], metadata: Mapping[str, Any]) -> WarpedSources[ChwArray]:
    """Reassemble the arrays of `WarpedSources` from their numbered single-channel passes."""
    arrays = {}
    for field_name, key in WARPED_IMAGE_KEYS.items():
        leading_shape = metadata["warped"][key]
        channels = np.concatenate([passes[f"{key}{index}"] for index in range(math.prod(leading_shape))])
        arrays[field_name] = channels.reshape(*leading_shape, *channels.shape[1:])
    return WarpedSources(**arrays, frame_distances=np.array(metadata["distances"], np.float32))


def _to_stored(instance: object, stored_keys: Mapping[str, str]) -> dict[str, Any]:
    """Return the fields of `instance` that are in `stored_keys`, under their stored keys."""
    return {key: getattr(instance, field_name) for field_name, key in stored_keys.items()}


def _from_stored(stored: Mapping[str, Any], stored_keys: Mapping[str, str]) -> dict[str, Any]:
    """Invert `_to_stored`. A missing key is left out, so that its field takes its default."""
    return {field_name: _lists_to_tuples(stored[key]) for field_name, key in stored_keys.items() if key in stored}


def _lists_to_tuples(value: Any) -> Any:
    return tuple(map(_lists_to_tuples, value)) if isinstance(value, list) else value
