"""The checkpoint file names in a model directory. The add-on imports this module without torch."""

from .config import PhotoType

RENDERER_FILE_NAME = "renderer.safetensors"
VIEWPORT_FILE_NAME = "viewport.safetensors"
RELIGHTER_FILE_NAME = "relighter.safetensors"
PROMPT_CLASSIFIER_FILE_NAME = "light_reader.safetensors"


def get_adapter_file_name(photo_type: PhotoType) -> str:
    """Return the file name of the inverse adapter for `photo_type`."""
    return f"{photo_type}.safetensors"
