"""`scene.renderflow.photo`. Property names are stored in .blend files, so they must not change."""

# mypy: disable-error-code="valid-type"
# Blender declares properties by calls in annotations.

import bpy
from bpy.props import (
    BoolProperty,
    CollectionProperty,
    EnumProperty,
    FloatVectorProperty,
    PointerProperty,
    StringProperty,
)

# The properties that point to the maps, in the order of `TextureSet`'s fields. `relief` is the height or depth map.
COLOR_PROPERTY = "colour"
MAP_PROPERTIES = (COLOR_PROPERTY, "normal", "roughness", "metallic", "relief")
# A surface's further images: the first of `DERIVED_SUFFIXES`, and then `CONTROL_SUFFIXES`.
SURFACE_PROPERTIES = ("occlusion", "photo_color", "coarse_relief")
SRGB_PROPERTIES = (COLOR_PROPERTY, "photo_color")

# ID properties of the height, normal and roughness maps.
HEIGHT_RANGE_PROPERTY = "renderflow_height_range"
DIRECTX_PROPERTY = "renderflow_directx"
ROUGHNESS_RANGE_PROPERTY = "renderflow_roughness_range"


class PhotoSettings(bpy.types.PropertyGroup):
    """The options of the Photo to PBR panel, and the images of its latest result."""

    path: StringProperty(
        name="Photo",
        description="An image file: JPEG, PNG, TIFF, WebP, HEIC, EXR and more",
        subtype="FILE_PATH",
        options={"PATH_SUPPORTS_BLEND_RELATIVE"},
    )
    subject: EnumProperty(
        name="Subject",
        description="What the photo shows",
        items=(
            ("SURFACE", "Surface", "Brick, wood, fabric or the like, which becomes a texture set", 0),
            ("SCENE", "Scene", "A room, a street or an object, which becomes albedo, normals, depth and material", 1),
        ),
        options=set(),
    )
    use_multi_light: BoolProperty(
        name="Multi-Light",
        description="Measure the real relief. Use it if you have 3 to 8 photos with the same view and the light moved",
        options=set(),
    )
    other_photos: CollectionProperty(
        type=bpy.types.OperatorFileListElement,
        name="Other Photos",
        description="For Multi-Light, the photos after the first. Each item's name is a path",
    )
    tileable: BoolProperty(name="Tileable", description="Make the maps repeat without a seam", options=set())
    use_corners: BoolProperty(
        name="Straighten", description="Use only the rectangle between four corners, seen from the front", options=set()
    )
    corners: FloatVectorProperty(
        name="Corners",
        description="Four points, clockwise from the rectangle's top left, as fractions of the photo from its top left",
        size=8,
        default=(0, 0, 1, 0, 1, 1, 0, 1),
        min=0,
        max=1,
        options=set(),
    )
    directx: BoolProperty(
        name="DirectX Normals", description="Green points down, as Unreal Engine expects", options=set()
    )
    folder: StringProperty(
        name="Save To",
        description="The output directory for the maps. Leave empty to pack them into the .blend file",
        subtype="DIR_PATH",
        options={"PATH_SUPPORTS_BLEND_RELATIVE"},
    )
    dino_folder: StringProperty(
        name="DINOv2",
        description="A copy of facebook/dinov2-small. Leave empty to download it once from Hugging Face",
        subtype="DIR_PATH",
        options={"PATH_SUPPORTS_BLEND_RELATIVE"},
    )
    use_displacement: BoolProperty(
        name="Displace",
        description="Displace a finely subdivided mesh by the height map, instead of using the normal map",
        options=set(),
    )
    colour: PointerProperty(type=bpy.types.Image, name="Base Color")
    normal: PointerProperty(type=bpy.types.Image, name="Normal")
    roughness: PointerProperty(type=bpy.types.Image, name="Roughness")
    metallic: PointerProperty(type=bpy.types.Image, name="Metallic")
    relief: PointerProperty(type=bpy.types.Image, name="Height or Depth")
    occlusion: PointerProperty(type=bpy.types.Image, name="Ambient Occlusion")
    photo_color: PointerProperty(type=bpy.types.Image, name="Photo with Its Lighting")
    coarse_relief: PointerProperty(type=bpy.types.Image, name="Coarse Relief")

    def has_height_map(self) -> bool:
        """Return whether the latest maps are a surface's, with a height map, rather than a scene's."""
        return bool(self.relief) and HEIGHT_RANGE_PROPERTY in self.relief
