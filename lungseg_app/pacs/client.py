"""The DICOMweb requests that are needed: search, retrieve and store."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import requests
from dicomweb_client.api import DICOMwebClient
from pydicom import Dataset

from lungseg_app.errors import InputError, UnavailableError
from lungseg_app.pacs.address import PASSWORD, TOKEN, USER

PAGE = 100
CONNECTING_SECONDS, READING_SECONDS = 5, 120
_AS_STORED = (("application/dicom", "*"),)
_FIELDS = ("PatientID", "StudyDate", "SeriesNumber", "NumberOfSeriesRelatedInstances", "ImageType")


class _Session(requests.Session):
    def request(self, *arguments: Any, **options: Any) -> requests.Response:
        options["timeout"] = CONNECTING_SECONDS, READING_SECONDS
        return super().request(*arguments, **options)


class Client:
    def __init__(self, address: str) -> None:
        session = _Session()
        if token := os.environ.get(TOKEN):
            session.headers["Authorization"] = f"Bearer {token}"
        elif user := os.environ.get(USER):
            session.auth = (user.encode(), os.environ.get(PASSWORD, "").encode())  # type: ignore[assignment]
        self._web = DICOMwebClient(address, session)
        self._web.set_http_retry_params(retry=False)

    def series(self, modality: str, study: str | None = None) -> list[Dataset]:
        with _asking():
            return _all(self._web.search_for_series, "SeriesInstanceUID", study, search_filters={"Modality": modality})

    def instances(self, study: str, series: str) -> list[Dataset]:
        with _asking():
            return _all(self._web.search_for_instances, "SOPInstanceUID", study, series, fields=["NumberOfFrames"])

    def retrieve(self, study: str, series: str, instance: str = "") -> Iterator[Dataset]:
        with _asking():
            if instance:
                yield self._web.retrieve_instance(study, series, instance, media_types=_AS_STORED)
            else:
                yield from self._web.iter_series(study, series, media_types=_AS_STORED)

    def store_once(self, datasets: Sequence[Dataset]) -> None:
        """An earlier try may have arrived though its answer did not."""
        for data in datasets:
            if self.instances(data.StudyInstanceUID, data.SeriesInstanceUID):
                continue
            with _asking():
                if self._web.store_instances([data]).get("FailedSOPSequence"):
                    raise InputError(f"the PACS refused its {data.Modality} object")


def _all(search: Callable[..., list[Any]], key: str, *within: str | None, **options: Any) -> list[Dataset]:
    """A PACS may give less than a page while there is more, or ignore the offset, so it ends where nothing is new."""
    found: dict[str, Dataset] = {}
    offset = 0
    while True:
        with warnings.catch_warnings(action="ignore"):
            try:
                rows = search(*within, limit=PAGE, offset=offset, **{"fields": _FIELDS} | options)
            except requests.HTTPError as error:
                if not (any(within) and error.response is not None and error.response.status_code == 404):
                    raise
                rows = []
            page = {data.get(key): data for data in map(Dataset.from_json, rows)}
        if page.keys() <= found.keys():
            return list(found.values())
        found |= page
        offset += len(rows)


@contextmanager
def _asking() -> Iterator[None]:
    """The library's own messages hold whole addresses."""
    try:
        yield
    except InputError:
        raise
    except requests.HTTPError as error:
        status = getattr(error.response, "status_code", 0)
        if status in (401, 403):
            raise UnavailableError(f"the PACS refuses the credentials; set {USER} and {PASSWORD}, or {TOKEN}") from None
        kind = InputError if 400 <= status < 500 else UnavailableError
        raise kind(f"the PACS answered with status {status}") from None
    except requests.RequestException, ValueError:
        raise UnavailableError("the PACS does not answer, or not as DICOMweb") from None
