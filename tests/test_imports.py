from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("forerun", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}

    ordered = list(TopologicalSorter(imports).static_order())  # A CycleError names the circle.

    assert ordered.index("forerun.domain.forecast") < ordered.index("forerun.api")
