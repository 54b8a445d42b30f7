"""What import-linter's layers leave unchecked."""

import graphlib
from collections import Counter

import grimp
import pytest


@pytest.fixture(scope="module")
def imports():
    """Return the import graph, including imports within functions and under TYPE_CHECKING."""
    return grimp.build_graph("amends", cache_dir=None)


def test_no_modules_import_each_other_in_a_circle(imports):
    edges = {name: imports.find_modules_directly_imported_by(name) for name in imports.modules}

    order = list(graphlib.TopologicalSorter(edges).static_order())  # Its error names any circle.

    assert len(order) > 100


def test_no_folder_has_more_than_twenty_modules(imports):
    sizes = Counter(name.rpartition(".")[0] for name in imports.modules)

    assert {folder: size for folder, size in sizes.items() if size > 20} == {}
