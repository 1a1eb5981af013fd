"""Imports run one way, siblings form no circle, and a class name means one thing."""

import ast
import functools
import graphlib
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ("pipeline", "transforms", "planning", "records")


@functools.cache
def trees():
    files = (file for layer in LAYERS for file in (ROOT / layer).rglob("*.py"))
    return {f.relative_to(ROOT).with_suffix("").parts: ast.parse(f.read_text()) for f in files}


def imported(tree):
    """The dotted names that a module imports, in functions and for type checking too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def module_of(name):
    """The file that a dotted name of ours is defined in, as its path's parts."""
    parts = tuple(name.split(".")[1:])
    if not parts or parts[0] not in LAYERS:
        parts = ("pipeline", *parts)
    candidates = (
        (*parts[:n], *end) for n in range(len(parts), 0, -1) for end in ([], ["__init__"])
    )
    return next(candidate for candidate in candidates if candidate in trees())


@pytest.fixture(scope="module")
def edges():
    return [
        (module, module_of(name))
        for module, tree in trees().items()
        for name in imported(tree)
        if name.split(".")[0] == "foldpack"
    ]


def circle_among(edges):
    """A circle among the files and folders of any one folder, or None."""
    graph = defaultdict(set)
    for one, other in edges:
        if one != other:
            depth = next(n for n, (a, b) in enumerate(zip(one, other, strict=False), 1) if a != b)
            graph["/".join(one[:depth])].add("/".join(other[:depth]))
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_a_layer_imports_only_from_below(edges):
    assert {one[0] for one, _ in edges} == set(LAYERS)
    assert [(a, b) for a, b in edges if LAYERS.index(a[0]) > LAYERS.index(b[0])] == []


def test_siblings_form_no_circle(edges):
    # The package's own __init__ names the public API, and imports it only when it's used.
    assert circle_among(edge for edge in edges if edge[0] != ("pipeline", "__init__")) is None


def test_a_circle_through_other_files_of_two_folders_is_seen():
    edges = [(("a", "x", "one"), ("a", "y", "one")), (("a", "y", "two"), ("a", "x", "two"))]
    assert set(circle_among(edges)) == {"a/x", "a/y"}


@pytest.mark.parametrize("layer", ["planning", "records"])
def test_only_the_upper_layers_use_beam(layer):
    names = (name for module, t in trees().items() if module[0] == layer for name in imported(t))
    assert [name for name in names if name.startswith("apache_beam")] == []


def test_a_class_name_means_one_thing():
    homes = defaultdict(list)
    for module, tree in trees().items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append("/".join(module))
    assert {name: found for name, found in homes.items() if len(found) > 1} == {}


def test_no_code_outside_annotations_compares_a_labels_kind():
    def is_kind(node):
        if isinstance(node, ast.Constant):
            return node.value in ("class", "multi", "regression", "instances")
        name = getattr(node, "id", None) or getattr(node, "attr", None)
        return name in ("BOXES", "INSTANCES", "KEYPOINTS", "MASK")

    asking = [
        f"{'/'.join(module)}.py:{node.lineno}"
        for module, tree in trees().items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare) and any(map(is_kind, ast.walk(node)))
        if "annotations" not in module
    ]
    assert asking == []
