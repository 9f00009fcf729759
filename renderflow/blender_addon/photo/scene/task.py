"""The background task that reconstructs the scene of a photo, and writes its textures. It must not use bpy."""

from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, NamedTuple

from ....errors import translate_import_errors

if TYPE_CHECKING:
    from ....core.photo.maps import SceneMaps
    from ....core.photo.photo import Photo
    from ....core.photo.scene.reconstruction import PhotoScene

MAX_TEXTURE_SIZE = 2048  # pixels; the compositor restores the detail of a larger photo


class SceneRequest(NamedTuple):
    """The panel's settings, read on the main thread. The last five fields are `ScenePipeline`'s."""

    photo_path: Path
    use_exif: bool
    focal_length: float  # millimeters
    distance: float  # meters
    model: str
    device: str
    dino_directory: str
    online: bool
    memory_limit: float


class SceneFiles(NamedTuple):
    """The images of a scene. All are upright, and all but `photo` have the same size."""

    photo: Path
    photo_texture: Path
    albedo: Path
    normal: Path
    roughness: Path
    metallic: Path


class SceneResult(NamedTuple):
    name: str
    scene: "PhotoScene"
    files: SceneFiles
    has_exif_focal_length: bool


def reconstruct_photo(request: SceneRequest, temporary_directory: Path, cancel_event: Event) -> SceneResult:
    """Predict the photo's maps and build its scene, until `cancel_event` is set."""
    with translate_import_errors():
        from ....core.common.threads import InterruptibleMode
        from ....core.photo.scene.reconstruction import reconstruct_scene
        from ....core.scene_pipeline import ScenePipeline
        from ....exporters.exif import read_focal_length
        from ....exporters.map_files import reserve_unique_stem
        from ....exporters.photos import read_photo

    photo = read_photo(request.photo_path)
    exif_focal_length = read_focal_length(request.photo_path) if request.use_exif else None
    pipeline_arguments = request.model, request.device, request.dino_directory, request.online
    pipeline = ScenePipeline(*pipeline_arguments, memory_limit=request.memory_limit)
    name = reserve_unique_stem(request.photo_path, "scene", set())
    with InterruptibleMode(cancel_event):
        maps = pipeline.run(_make_texture_photo(photo))
        scene = reconstruct_scene(photo, maps, exif_focal_length or request.focal_length, request.distance)
        files = write_scene_files(photo, maps, temporary_directory, name)
    return SceneResult(name, scene, files, exif_focal_length is not None)


def write_scene_files(photo: "Photo", maps: "SceneMaps", directory: Path, stem: str) -> SceneFiles:
    """Write `maps`, and `photo` both at its own size and at theirs, in a color space that Blender reads correctly."""
    from ....core.common.color_space import REC709
    from ....core.photo.photo import FLOAT_BIT_DEPTH
    from ....exporters.map_files import write_maps
    from ....exporters.photo_files import write_photo

    suffix = ".exr" if photo.bit_depth == FLOAT_BIT_DEPTH else ".png"
    photo = photo._replace(exr_color_space=REC709)
    write_photo(photo, photo_path := directory / f"{stem}_photo{suffix}")
    write_photo(_make_texture_photo(photo), texture_path := directory / f"{stem}_texture{suffix}")
    albedo_path, normal_path, roughness_path, metallic_path, _ = write_maps(maps, directory, stem)
    return SceneFiles(photo_path, texture_path, albedo_path, normal_path, roughness_path, metallic_path)


def _make_texture_photo(photo: "Photo") -> "Photo":
    from ....core.photo.photo import make_thumbnail

    alpha = None if photo.alpha is None else make_thumbnail(photo.alpha, MAX_TEXTURE_SIZE)
    return photo._replace(color=make_thumbnail(photo.color, MAX_TEXTURE_SIZE), alpha=alpha)
