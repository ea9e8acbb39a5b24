"""Which versions of torch a range allows."""

import pytest
from packaging.specifiers import SpecifierSet

from wheelyard.plan.versions import allowed_minors, allows_torch


@pytest.mark.parametrize(
    ("conditions", "version", "is_allowed"),
    [
        (None, "2.4", True),
        (">=2.4.1,<2.4.3", "2.4", True),
        (">=2.4.1,<2.4.3", "2.4.0", False),
        ("==2.4.12", "2.4", True),
        ("==2.4.*", "2.5", False),
        (">=2.4", "2.10.0a0", True),
        ("==2.9.0.dev20250801", "2.9", False),
        ("two", "2.4", False),
    ],
)
def test_a_minor_version_stands_for_any_of_its_releases(conditions, version, is_allowed):
    assert allows_torch(conditions, version) is is_allowed


def test_a_pin_on_a_nightly_names_one_minor_version():
    assert allowed_minors(SpecifierSet("==2.9.0.dev20250801")) == [(2, 9)]
