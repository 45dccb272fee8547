"""Lungseg: pre-segment lung lesions, take in corrections, and learn from them."""

__version__ = "0.7.0"
