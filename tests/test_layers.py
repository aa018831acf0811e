"""Architecture rules: one-way imports, no cycles, and each library confined to its package."""

import ast
import doctest
import re
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE_DIRECTORY = Path(__file__).parents[1] / "asdtool"
# A layer may import only from the layers after it.
LAYERS = [
    *("cli", "api", "people", "audit", "training", "evaluation", "batch", "pipeline"),
    *("rendering", "storage", "formats", "corrections", "timeline"),
    *("fusion", "asd", "vision", "audio", "datasets", "models", "media"),
    *("result", "intervals", "config", "utils", "timebase", "errors", "version"),
]


def find_modules(package_directory):
    """Map the dotted name of each module and subpackage to its file."""
    return {
        ".".join(path.relative_to(package_directory.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in sorted(package_directory.rglob("*.py"))
    }


def find_imports(module_name, modules):
    """Yield the name of each module that `module_name` imports, lazily or not."""
    path = modules[module_name]
    package_name = module_name if path.name == "__init__.py" else module_name.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package_name)
            for alias in node.names:
                submodule = f"{source}.{alias.name}"
                yield submodule if submodule in modules else source


def sort_by_imports(modules):
    """Return the module names with dependencies first. An import cycle raises `CycleError`."""
    graph = {name: set(find_imports(name, modules)) for name in modules}
    return list(TopologicalSorter(graph).static_order())


def get_layer(module_name):
    return module_name.partition(".")[2].partition(".")[0]


MODULES = find_modules(PACKAGE_DIRECTORY)


def test_every_module_belongs_to_a_layer():
    assert {get_layer(name) for name in MODULES} == {*LAYERS, "", "__main__"}


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_only_lower_layers_and_permitted_libraries(layer):
    permitted_layers = set(LAYERS[LAYERS.index(layer) :])
    if layer == "vision":
        permitted_layers.remove("audio")  # only asd/ and above join the two modalities
    for name in (name for name in MODULES if get_layer(name) == layer):
        for imported_name in find_imports(name, MODULES):
            library = imported_name.partition(".")[0]
            assert library != "av" or layer == "media", name
            assert library not in ("click", "rich") or layer == "cli", name
            assert library not in ("torchvision", "facenet_pytorch", "silero_vad"), name
            assert library != "asdtool" or get_layer(imported_name) in permitted_layers, name
        nodes = ast.walk(ast.parse(MODULES[name].read_text("utf-8")))
        uses_print = any(isinstance(node, ast.Name) and node.id == "print" for node in nodes)
        assert not uses_print or layer == "cli", name


def test_imports_have_no_cycle():
    order = sort_by_imports(MODULES)
    assert order.index("asdtool.result") < order.index("asdtool.pipeline.annotator")


@pytest.mark.parametrize(
    "statement",
    [
        "import package.first",
        "from package.first import name",
        "from package import first",
        "lazy from package import first",
        "from . import first",
    ],
)
def test_cycle_check_detects_each_import_form(statement, tmp_path):
    (package_directory := tmp_path / "package").mkdir()
    (package_directory / "first.py").write_text("import package.second")
    (package_directory / "second.py").write_text(statement)
    with pytest.raises(CycleError):
        sort_by_imports(find_modules(package_directory))


@pytest.mark.parametrize(
    "name", [name for name, path in MODULES.items() if ">>> " in path.read_text("utf-8")]
)
def test_doctests_pass(name):
    results = doctest.testmod(import_module(name))
    assert results.attempted and not results.failed


def test_architecture_page_names_only_existing_files():
    page = (PACKAGE_DIRECTORY.parent / "docs/architecture.md").read_text(encoding="utf-8")
    names = re.findall(r"`((?!tests/)[\w/]+\.py)`", page)
    assert len(names) > 20
    assert [name for name in names if not (PACKAGE_DIRECTORY / name).is_file()] == []
