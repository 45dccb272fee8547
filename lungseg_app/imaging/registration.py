"""Bringing two CT scans of one rigid object into line."""

import SimpleITK as sitk

from lungseg_app.errors import InputError
from lungseg_app.imaging.image import Image
from lungseg_app.imaging.volumes import to_itk

AIR_HU = -1024


def register_rigidly(coarse: tuple[Image, Image], fine: tuple[Image, Image]) -> sitk.Euler3DTransform:
    """From the first scan's millimetres to the second's, given both at two resolutions.

    The coarse search begins with the centres of mass together.
    """
    levels = [[to_itk(scan.voxels - AIR_HU, scan.geometry) for scan in pair] for pair in (coarse, fine)]
    try:
        moments = sitk.CenteredTransformInitializerFilter.MOMENTS
        transform = sitk.Euler3DTransform(
            sitk.CenteredTransformInitializer(*levels[0], sitk.Euler3DTransform(), moments)
        )
        for (fixed, moving), step, samples in zip(levels, (4.0, 0.5), (30_000, 100_000), strict=True):
            method = sitk.ImageRegistrationMethod()
            method.SetMetricAsCorrelation()
            method.MetricUseFixedImageGradientFilterOff()
            method.MetricUseMovingImageGradientFilterOff()
            method.SetMetricSamplingStrategy(method.RANDOM)
            method.SetMetricSamplingPercentage(min(1.0, samples / fixed.GetNumberOfPixels()), seed=1)
            method.SetOptimizerAsRegularStepGradientDescent(step, step / 100, 120, 0.6, 1e-12)
            method.SetOptimizerScalesFromPhysicalShift()
            method.SetInitialTransform(transform)
            method.Execute(fixed, moving)
    except RuntimeError as error:
        raise InputError("the two scans cannot be brought into line") from error
    return transform
