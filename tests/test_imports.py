from graphlib import TopologicalSorter

import grimp


def test_no_module_imports_itself_by_way_of_others():
    """import-linter compares siblings, so it misses a circle through a folder's `__init__.py`."""
    graph = grimp.build_graph("vllm_patchkit", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # raises CycleError, with the circle
    assert len(order) == len(imports)
