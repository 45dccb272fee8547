"""MONAI Label imports pydicom-seg for its own DICOMweb datastore, which Lungseg never uses.

The real package needs pydicom 2 and NumPy 1, and NumPy 1 does not run on Python 3.13 or later.
"""


def __getattr__(name: str) -> None:
    raise AttributeError(f"pydicom_seg.{name} is missing: this is Lungseg's empty stand-in for pydicom-seg")
