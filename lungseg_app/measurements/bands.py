"""The size bands that three guidelines give for solid nodules. A band is a size, not a category or advice."""

from bisect import bisect_right


def _band(size: float, limits: tuple[int, ...], unit: str) -> str:
    above = bisect_right(limits, size)
    if above == len(limits):
        return f"{limits[-1]} {unit} or more"
    return f"{f'{limits[above - 1]} to ' if above else ''}under {limits[above]} {unit}"


def lung_rads(mean_diameter_mm: float) -> str:
    """Version 2022 at baseline, which measures to a tenth of a millimetre."""
    return _band(round(mean_diameter_mm, 1), (6, 8, 15), "mm")


def fleischner(mean_diameter_mm: float) -> str:
    """2017, which measures to the nearest millimetre."""
    whole = int(mean_diameter_mm + 0.5)
    return "under 6 mm" if whole < 6 else "6 to 8 mm" if whole <= 8 else "over 8 mm"


def bts(volume_mm3: float) -> str:
    return _band(volume_mm3, (80, 300), "mm3")
