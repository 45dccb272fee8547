"""One self-contained HTML page of results."""

import heapq
import io
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image as Picture

from lungseg_app import __version__
from lungseg_app.formats.overlay import close_up, thumbnail
from lungseg_app.formats.plots import area_plot, bland_altman_plot, data_url
from lungseg_app.formats.result import Result
from lungseg_app.measurements import MAX_DESCRIBED
from lungseg_app.measurements.change import LIMIT_PERCENT

# A plot takes a tenth of a second, and a speckled clip has hundreds of lesions.
MAX_CURVES = 12
# By column: its heading, and how its value is written.
FIGURES = {
    "side": ("Side", "{}"),
    "volume": ("Volume", "{:.0f} mm³"),
    "area": ("Area", "{:.0f} {unit}²"),
    "long_axis": ("Long axis", "{:.1f} {unit}"),
    "short_axis": ("Short axis", "{:.1f} {unit}"),
    "mean_diameter": ("Mean diameter", "{:.1f} mm"),
    "plane": ("Largest in the plane", "{}"),
    "solid_diameter": ("Solid part", "{:.1f} mm"),
    "attenuation": ("Attenuation", "{:z.0f} HU"),
    "texture": ("Texture", "{}"),
    "skin_distance": ("From the skin", "{:.1f} {unit}"),
    "depth": ("Depth below the pleura", "{:.1f} {unit}"),
    "pleural_contact": ("Pleural contact", "{:.1f} {unit}"),
    "shape": ("Shape", "{}"),
    "sphericity": ("Sphericity", "{:.2f}"),
    "roughness": ("Margin roughness", "{:.3f}"),
    "circularity": ("Circularity", "{:.2f}"),
    "grey_mean": ("Mean grey level", "{:.0f}"),
    "grey_deviation": ("Its deviation", "{:.0f}"),
    "grey_over_wall": ("Against the wall", "{:.2f}"),
    "entropy": ("Entropy", "{:.1f} bits"),
    "contrast": ("Contrast", "{:.2f}"),
    "homogeneity": ("Homogeneity", "{:.2f}"),
    "lung_rads_band": ("Lung-RADS size", "{}"),
    "fleischner_band": ("Fleischner size", "{}"),
    "bts_band": ("BTS size", "{}"),
    "confidence": ("Model's confidence", "{:.0%}"),
}
_TEMPLATES = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters.update(bland_altman_plot=bland_altman_plot, area_plot=area_plot)
_TEMPLATES.filters["when"] = lambda time: f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M}"


def described(cells: dict[str, Any]) -> list[tuple[str, str]]:
    """A lesion's figures as people read them, less those that go without saying."""
    usual = {"plane": "axial", "solid_diameter": cells.get("mean_diameter")}
    return [
        (heading, layout.format(cells[column], unit=cells["unit"]).replace("mm3", "mm³"))
        for column, (heading, layout) in FIGURES.items()
        if cells.get(column) not in (None, usual.get(column))
    ]


def jpeg(pixels: np.ndarray) -> bytes:
    Picture.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=88, subsampling=0)
    return file.getvalue()


def _picture(pixels: np.ndarray) -> str:
    return data_url(jpeg(pixels), "jpeg")


def _case(result: Result) -> dict[str, Any]:
    image, mask = result.image, result.mask.checked_only()
    return {
        "result": result,
        "picture": None if result.lesions else _picture(thumbnail(image, mask)),
        "lesions": [
            (lesion, list(map(_picture, close_up(image, mask, lesion))), described(lesion.row()))
            for lesion in result.lesions[:MAX_DESCRIBED]
        ],
        "with_curves": heapq.nlargest(MAX_CURVES * image.is_clip, result.lesions, lambda lesion: lesion.diameter),
        "possible": [(lesion, list(map(_picture, close_up(image, mask, lesion)))) for lesion in result.possible],
    }


def page(title: str, results: Iterable[Result] = (), problems: Iterable[str] = (), **sections: object) -> Iterator[str]:
    """Piece by piece, so that only one image is in memory. ``problems`` are read last.

    The ``sections`` are ``studies`` of phantoms, patients' ``courses``, readers' ``agreement``, ``links`` by their
    text, and what to say if the page is ``empty``.
    """
    about = {"title": title, "version": __version__, "today": f"{datetime.now():%Y-%m-%d}", "limit": LIMIT_PERCENT}
    blank: dict[str, object] = {"studies": (), "courses": (), "agreement": None, "links": {}, "empty": ""}
    template = _TEMPLATES.get_template("report.html")
    return template.generate(about | blank | sections, cases=map(_case, results), problems=problems)
