"""As much of DICOMweb as OHIF needs. Each case is one study of one series, made from its canonical form."""

from fnmatch import fnmatch
from typing import Any

from fastapi import APIRouter, Request, Response
from pydicom import Dataset, uid

from lungseg_app.errors import NotFoundError
from lungseg_app.imaging import Image, Modality
from lungseg_app.imaging.dicom_writer import headers
from lungseg_app.imaging.orientation import Axial
from lungseg_app.server.routes import App, Study
from lungseg_app.store.cases import Case

router = APIRouter(prefix="/dicomweb/studies")
_SEARCHED = {
    **{keyword: keyword for keyword in ("PatientName", "StudyDescription", "ModalitiesInStudy", "StudyInstanceUID")},
    **{"00100020": "PatientID", "AccessionNumber": "AccessionNumber"},
}
_TAGS = {
    **{"PatientName": ("00100010", "PN"), "PatientID": ("00100020", "LO"), "StudyDescription": ("00081030", "LO")},
    **{"ModalitiesInStudy": ("00080061", "CS"), "StudyInstanceUID": ("0020000D", "UI")},
    "NumberOfStudyRelatedInstances": ("00201208", "IS"),
}


def _modality(case: Case) -> str:
    return "CT" if case.modality is Modality.CT else "US"


@router.get("")
def studies(app: App, request: Request, limit: int = 101, offset: int = 0) -> list[dict[str, Any]]:
    """The name column shows the case's id, and the description its state."""
    app.workspace.keep_fresh()
    found = []
    wanted = {keyword: text for name, keyword in _SEARCHED.items() if (text := request.query_params.get(name))}
    for case, record in app.workspace.labels.records():
        row = {
            "PatientName": case.id,
            "PatientID": case.source.patient,
            "StudyDescription": record.standing.state.capitalize(),
            "ModalitiesInStudy": _modality(case),
            "StudyInstanceUID": case.study_uid,
            "NumberOfStudyRelatedInstances": str(case.slices),
        }
        if all(_matches(row.get(keyword, ""), text) for keyword, text in wanted.items()):
            found.append(row)
    return [
        {
            tag: {"vr": vr, "Value": [{"Alphabetic": row[key]} if vr == "PN" else row[key]]}
            for key, (tag, vr) in _TAGS.items()
        }
        for row in found[offset : offset + limit]
    ]


def _matches(value: str, patterns: str) -> bool:
    return any(fnmatch(value.casefold(), pattern.casefold().replace("[", "[[]")) for pattern in patterns.split(","))


@router.get("/{study}/series")
def series(case: Study) -> list[dict[str, Any]]:
    data = Dataset()
    data.StudyInstanceUID, data.SeriesInstanceUID = case.study_uid, f"{case.study_uid}.1"
    data.Modality, data.SeriesNumber = _modality(case), 1
    data.NumberOfSeriesRelatedInstances = case.slices
    return [data.to_json_dict()]


def _on_screen(app: App, case: Case) -> Image:
    """OHIF shows a slice as it is stored, whichever way up that is."""
    image = app.workspace.cases.image(case)
    return Axial.on_screen(image).turn_image(image)


@router.get("/{study}/metadata")
def metadata(app: App, case: Study) -> list[dict[str, Any]]:
    return [data.to_json_dict() for data in headers(_on_screen(app, case), case.study_uid, case.id)]


@router.get("/{study}/series/{_series}/instances/{instance}/frames/{frame}")
def pixels(app: App, case: Study, instance: str, frame: int) -> Response:
    image, number = _on_screen(app, case), instance.rpartition(".")[2]
    index = int(number) + frame - 2 if number.isdecimal() else -1
    if not 0 <= index < len(image.voxels):
        raise NotFoundError(f"case {case.id!r} has no such frame")
    boundary = case.digest
    kind = f"application/octet-stream; transfer-syntax={uid.ExplicitVRLittleEndian}"
    body = f"--{boundary}\r\nContent-Type: {kind}\r\n\r\n".encode() + image.shown(index).tobytes()
    media_type = f'multipart/related; type="application/octet-stream"; boundary={boundary}'
    return Response(body + f"\r\n--{boundary}--".encode(), media_type=media_type)
