"""Which modules of the package import which, found without running them."""

import ast
from collections.abc import Iterator, Mapping
from importlib.util import resolve_name
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parent.parent / "renderflow"


def find_modules() -> dict[str, Path]:
    """Return the source file of each module, by its dotted name."""
    return {
        ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    }


def build_import_graph() -> dict[str, set[str]]:
    """Return the modules that each module imports, inside functions too."""
    modules = find_modules()
    return {name: set(_list_imports(name, modules)) - {name} for name in modules}


def find_reachable_modules(root: str) -> set[str]:
    """Return the module `root`, all that it imports directly or indirectly, and their parent packages."""
    graph, reachable, pending = build_import_graph(), set(), [root]
    while pending:
        if (name := pending.pop()) and name not in reachable:
            reachable.add(name)
            pending += [*graph[name], name.rpartition(".")[0]]
    return reachable


def _list_imports(name: str, modules: Mapping[str, Path]) -> Iterator[str]:
    path = modules[name]
    package = name if path.stem == "__init__" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield submodule if (submodule := f"{source}.{alias.name}") in modules else source
