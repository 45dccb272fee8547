"""Tests of what the product cannot do yet."""

import pytest


def not_yet(value, reason):
    """A parameter for which the test must fail. Once it passes, the mark has to go."""
    return pytest.param(value, marks=pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
