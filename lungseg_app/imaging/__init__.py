"""Images and masks in one canonical form, and the files that they come from."""

from lungseg_app.imaging.geometry import Geometry
from lungseg_app.imaging.image import Image, Mask, Modality

__all__ = ["Geometry", "Image", "Mask", "Modality"]
