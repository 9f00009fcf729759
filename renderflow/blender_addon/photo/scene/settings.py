"""`scene.renderflow_photo_scene`. Property names are stored in .blend files, so they must not change."""

# mypy: disable-error-code="valid-type"
# Blender declares properties by calls in annotations.

import bpy
from bpy.props import BoolProperty, FloatProperty

from ....core.photo.scene import lens


class PhotoSceneSettings(bpy.types.PropertyGroup):
    """The options of the Photo to Scene panel. The photo is that of the Photo to PBR panel."""

    use_exif: BoolProperty(
        name="Lens from EXIF",
        description="Use the focal length that the photo records, if it has one. Disable this for a cropped photo",
        default=True,
        options=set(),
    )
    focal_length: FloatProperty(
        name="Lens",
        description="The 35 mm equivalent focal length of a photo without EXIF. A phone's main camera is about 26 mm",
        default=lens.DEFAULT_FOCAL_LENGTH,
        min=lens.MIN_FOCAL_LENGTH,
        max=lens.MAX_FOCAL_LENGTH,
        soft_max=200,
        unit="CAMERA",
        options=set(),
    )
    distance: FloatProperty(
        name="Distance",
        description="From the camera to the middle of the scene. Set it so that added objects have their real size",
        default=lens.DEFAULT_DISTANCE,
        min=lens.MIN_DISTANCE,
        max=lens.MAX_DISTANCE,
        unit="LENGTH",
        options=set(),
    )
