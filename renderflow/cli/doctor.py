"""`renderflow doctor`. It imports torch and bpy only inside a check, so that it also reports their failure to load."""

from argparse import Namespace
from collections.abc import Iterator

from .. import __version__
from ..capture.console import suppress_blender_output
from ..diagnostics import Check, check_distributions, check_network_device, describe_system
from ..errors import RenderFlowError

REQUIRED_DISTRIBUTIONS = ("numpy", "torch", "einops", "safetensors", "OpenEXR", "pillow", "imagecodecs")
TORCH_REMEDY = "Install the build of torch for this machine and its GPU: https://pytorch.org/get-started/locally"
MISSING_BPY_REMEDY = 'To render .blend files, run `pip install ".[blender]"` in the clone, on Python 3.13 or 3.11'
BROKEN_BPY_REMEDY = "Install the system library that the error names. .ci/run lists the Debian packages"


def run_command(options: Namespace) -> None:
    """Print each check as it finishes, so that a crash leaves the earlier ones. Raise if any has failed."""
    failed_names = []
    for check in _run_checks(options):
        print(check.format_text(), flush=True)
        if check.status == "error":
            failed_names.append(check.name)
    if failed_names:
        raise RenderFlowError(f"failed checks: {', '.join(failed_names)}")


def _run_checks(options: Namespace) -> Iterator[Check]:
    yield from describe_system(__version__)
    yield check_distributions("Packages", REQUIRED_DISTRIBUTIONS, "error", "Run `pip install .` in the clone")
    try:
        with suppress_blender_output():
            import bpy  # noqa: F401
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "bpy":  # the photo commands need none
            yield Check("Blender", "bpy is not installed", "warning", MISSING_BPY_REMEDY)
        else:
            yield Check("Blender", f"bpy does not load: {error}", "error", BROKEN_BPY_REMEDY)
        yield check_network_device(options.device, TORCH_REMEDY, expects_gpu=False)
    else:
        yield from _run_blender_checks(options)


def _run_blender_checks(options: Namespace) -> Iterator[Check]:
    import bpy

    from .. import blender_addon
    from ..blender_addon.doctor.checks import check_blender, check_cycles_devices, check_render, load_test_scene
    from ..capture.devices import enable_gpus, list_enabled_gpus

    yield (blender_check := check_blender(bpy.context.scene))
    if blender_check.status == "error":
        return
    try:
        enable_gpus(options.cycles_device)
    except RenderFlowError as error:
        yield Check("Cycles", str(error), "error", "Install or update the GPU's driver, or omit --cycles-device")
        return
    bpy.context.preferences.system.use_online_access |= bool(options.model)  # passing --model permits its download
    with blender_addon.register_temporarily():
        scene = load_test_scene(options.device, options.model or "")
        yield from check_cycles_devices(scene, is_cpu_requested=options.cycles_device == "CPU")
        network_check = check_network_device(options.device, TORCH_REMEDY, expects_gpu=bool(list_enabled_gpus()))
        yield network_check
        if network_check.status != "error":
            yield check_render(scene)
