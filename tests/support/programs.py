"""The programs that some tests need. ``make test`` installs them where it can."""

import os
import shutil

import pytest


def program(name, packages):
    """Its path. Without it the test is skipped, except in CI, which leaves none out."""
    if path := shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin"):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is missing; Debian has it in {packages}")
