"""scripts/gpu/check.py runs these tests, and gives each its `folder`.

It fails a test if any *.log in that folder tells of a kernel that fell back on its twin. What a
test gives to `record_property` is printed below its result.
"""

import pytest
from card import card_of_check

pytest.register_assert_rewrite("support")


def pytest_collection_modifyitems(items):
    """Tests of several ranks go last: if those hang, they hold up no others."""

    def has_several_ranks(item):
        return hasattr(item, "callspec") and item.callspec.params.get("ranks", 1) > 1

    items.sort(key=has_several_ranks)


@pytest.fixture
def expect_of_a_gpu(record_property):
    """Asserts what has a meaning only on a GPU, and otherwise says that it did not."""

    def expect(claim, holds, found):
        if not card_of_check().is_gpu:
            record_property("unchecked", f"left to a GPU: {claim}")
        elif not holds:
            pytest.fail(f"expected {claim}, found {found}", pytrace=False)

    return expect
