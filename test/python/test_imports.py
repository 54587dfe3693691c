"""The package's layout. The import graph includes imports in functions and for type checking."""

import ast
import graphlib
import importlib.util
import pickle
from collections import defaultdict
from pathlib import Path

import pytest

import readkv

SOURCE_DIRECTORY = Path(__file__).parents[2] / "python"


def build_import_graph(source_directory):
    """Maps each module under `source_directory` to those of the others that it imports."""
    paths = {
        ".".join(path.relative_to(source_directory).with_suffix("").parts): path
        for path in source_directory.rglob("*.py*")
        if path.suffix in (".py", ".pyi")
    }
    graph = {name.removesuffix(".__init__"): set() for name in paths}
    for name, path in paths.items():
        imported = graph[name.removesuffix(".__init__")]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                relative_name = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(relative_name, name.rpartition(".")[0])
                members = (f"{base}.{alias.name}" for alias in node.names)
                imported.update(member if member in graph else base for member in members)
        imported.intersection_update(graph)
    return graph


def sort_imports(graph, depth):
    """Sorts the first `depth` components of each name topologically. Raises CycleError."""
    merged = defaultdict(set)
    for module, imported in graph.items():
        source, *targets = (".".join(name.split(".")[:depth]) for name in (module, *imported))
        merged[source] |= set(targets) - {source}
    return list(graphlib.TopologicalSorter(merged).static_order())


@pytest.mark.parametrize("depth", [2, 3, None], ids=["packages", "subpackages", "modules"])
def test_imports_have_no_cycle(depth):
    order = sort_imports(build_import_graph(SOURCE_DIRECTORY), depth)
    assert order.index("readkv._core") < order.index("readkv._cache") < order.index("readkv")


def test_cycle_through_a_deferred_import_is_detected(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/first.py").write_text("from . import second")
    (tmp_path / "package/second.py").write_text("def load():\n    from .first import value")
    with pytest.raises(graphlib.CycleError):
        sort_imports(build_import_graph(tmp_path), None)


def test_class_paths_in_existing_pickles_resolve():
    class_names = ["ModelProfile", "ModelIdentity", "PositionRange"]
    paths = [("_cache", "Cache"), ("_profile", "Profile")]
    for module, name in paths + [("_model_profile", name) for name in class_names]:
        loaded = pickle.loads(f"creadkv.{module}\n{name}\n.".encode())  # The GLOBAL opcode.
        assert loaded.__name__ == name
        assert loaded is getattr(readkv, name, loaded)
