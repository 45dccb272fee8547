#!/bin/sh
# Installs Slicer's logic in the folder $1. It has no build for the project's Python, so it gets an older one.
[ ! -e "$1/installed" ] || exit 0
for python in python3.13 python3.12 python3.11 python3.10 /usr/bin/python3; do
  if "$python" -c 'import sys; sys.exit(not (3, 10) <= sys.version_info < (3, 14))' 2>/dev/null; then
    "$python" -m venv --clear --without-pip "$1" &&
      "$1/../bin/python" -m pip --python "$1/bin/python" install --quiet --disable-pip-version-check \
        numpy slicer-core==5.13.31053.0 &&
      touch "$1/installed" && exit 0
  fi
done
rm -rf "$1"
echo "Could not install slicer-core. The tests that need it are left out, and listed at the end."
