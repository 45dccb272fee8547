"""The size bands that three guidelines give for each texture of nodule. A band is a size, not a category or advice."""

from bisect import bisect_right

SOLID, PART_SOLID, GROUND_GLASS = TEXTURES = ("solid", "part-solid", "ground-glass")


def _band(size: float, limits: tuple[int, ...], unit: str) -> str:
    above = bisect_right(limits, size)
    if above == len(limits):
        return f"{limits[-1]} {unit} or more"
    return f"{f'{limits[above - 1]} to ' if above else ''}under {limits[above]} {unit}"


def lung_rads(mean_diameter_mm: float, texture: str = SOLID, solid_part_mm: float = 0) -> str:
    """At baseline. It measures to a tenth of a millimetre."""
    size = round(mean_diameter_mm, 1)
    if texture == PART_SOLID and size >= 6:
        return f"solid part {_band(round(solid_part_mm, 1), (6, 8), 'mm')}"
    return _band(size, (30,) if texture == GROUND_GLASS else (6, 8, 15), "mm")


def fleischner(mean_diameter_mm: float, texture: str = SOLID) -> str:
    """2017, which measures to the nearest millimetre."""
    whole = int(mean_diameter_mm + 0.5)
    if texture != SOLID or whole < 6:
        return _band(whole, (6,), "mm")
    return "6 to 8 mm" if whole <= 8 else "over 8 mm"


def bts(volume_mm3: float, texture: str = SOLID) -> str | None:
    """Its volumes are for solid nodules only."""
    return _band(volume_mm3, (80, 300), "mm3") if texture == SOLID else None
