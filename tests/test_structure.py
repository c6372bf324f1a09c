"""What import-linter's contracts do not say."""

import ast
import collections
import graphlib
import importlib

from tests.support import ROOT

TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text()
    )
    for path in ROOT.glob("antiphon/**/*.py")
}


def nodes(tree, kind):
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def test_no_files_import_each_other_in_a_circle_even_for_types():
    imports = {
        module: TREES.keys()
        & {
            name
            for node in nodes(tree, ast.ImportFrom)
            for name in (node.module, *(f"{node.module}.{each.name}" for each in node.names))
        }
        for module, tree in TREES.items()
    }
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("antiphon.errors") < order.index("antiphon.cli.main")


def test_a_class_s_name_means_one_thing():
    names = [node.name for tree in TREES.values() for node in nodes(tree, ast.ClassDef)]
    assert [name for name, count in collections.Counter(names).items() if count > 1] == []


def test_every_benchmark_still_imports():
    """They are neither type-checked nor run in CI, so a rename would break them unseen."""
    names = [path.stem for path in ROOT.glob("benchmarks/[!_]*.py")]
    assert len([importlib.import_module(f"benchmarks.{name}") for name in names]) > 20
