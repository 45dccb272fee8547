"""The programs that some tests need. ``make test`` installs them where it can."""

import os
import shutil

import pytest


def missing(reason):
    """Skips the test, except in CI, which leaves none out."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name, packages):
    """Its path."""
    path = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    return path or missing(f"{name} is missing; Debian has it in {packages}")
