"""No files import each other in a circle, not even inside functions."""

from importlib.metadata import version

import grimp
import networkx as nx

import qtorch


def test_the_version_is_the_distributions():
    assert qtorch.__version__ == version("qtorch-layers")


def test_imports_have_no_cycle():
    imports = grimp.build_graph("qtorch", exclude_type_checking_imports=True, cache_dir=None)
    graph = nx.DiGraph(
        (module, imported)
        for module in imports.modules
        for imported in imports.find_modules_directly_imported_by(module)
    )
    assert len(graph) > 100
    assert [group for group in nx.strongly_connected_components(graph) if len(group) > 1] == []
