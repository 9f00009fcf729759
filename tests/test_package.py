"""The rules for imports and for the size of directories."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter

import pytest

from scripts.import_graph import PACKAGE_DIRECTORY, build_import_graph

LAYER_RANKS = {
    "models": 0,
    "core": 1,
    "capture": 2,
    "exporters": 2,
    "blender_addon": 3,
    "training": 3,
    "studio": 3,
    "cli": 4,
}
PRODUCTS = ("render", "viewport", "photo", "relight")
ENTRY_POINTS = {
    "renderflow.core.pipeline": "render",
    "renderflow.core.texture_pipeline": "photo",
    "renderflow.core.scene_pipeline": "photo",
    "renderflow.core.relight_pipeline": "relight",
    "renderflow.core.lights": "relight",
}
SHARED_PACKAGES = (
    "core.common",
    "core.shading",
    "models.modules",
    "models.pretrained",
    "training.common",
    "training.scenes",
)
MAX_MODULE_COUNT = 22


@pytest.fixture(scope="module")
def import_graph():
    return build_import_graph()


def list_edges(import_graph):
    return [(module, imported) for module, imports in import_graph.items() for imported in imports]


def get_layer(module):
    return [*module.split("."), None][1]


def get_product(module):
    return ENTRY_POINTS.get(module) or next((name for name in module.split(".")[2:3] if name in PRODUCTS), None)


def test_imports_are_relative_and_only_blender_layers_import_bpy():
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        layer = path.relative_to(PACKAGE_DIRECTORY).parts[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                package = (getattr(node, "module", None) or node.names[0].name).partition(".")[0]
                assert package != "renderflow", path
                assert package != "bpy" or layer not in ("models", "core", "exporters"), path


def test_layers_import_only_lower_layers(import_graph):
    for module, imported in list_edges(import_graph):
        layer, imported_layer = get_layer(module), get_layer(imported)
        if layer != imported_layer and {layer, imported_layer} <= set(LAYER_RANKS):
            assert LAYER_RANKS[imported_layer] < LAYER_RANKS[layer], f"{module} imports {imported}"


def test_only_relight_imports_another_product(import_graph):
    violations = [
        (module, imported)
        for module, imported in list_edges(import_graph)
        if None not in (products := (get_product(module), get_product(imported)))
        and products[0] != products[1]
        and products != ("relight", "photo")
    ]
    assert violations == []


def test_shared_packages_import_no_product(import_graph):
    violations = [
        (module, imported)
        for module, imported in list_edges(import_graph)
        if module.removeprefix("renderflow.").startswith(SHARED_PACKAGES) and get_product(imported)
    ]
    assert violations == []


def test_there_is_no_import_cycle(import_graph):
    assert set(TopologicalSorter(import_graph).static_order()) == set(import_graph)  # a cycle raises, with its path


def test_no_directory_has_too_many_modules():
    module_counts = Counter(path.parent for path in PACKAGE_DIRECTORY.rglob("*.py"))
    assert max(module_counts.values()) <= MAX_MODULE_COUNT, module_counts.most_common(1)


def test_help_needs_neither_torch_nor_bpy():
    code = (
        "import sys, renderflow.cli as cli; cli.build_parser(); assert not {'torch', 'bpy', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
