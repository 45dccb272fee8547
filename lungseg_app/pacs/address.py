"""A PACS's address, its credentials, what is sent to it, and the studies folder that stands for it."""

import hashlib
import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

from platformdirs import user_data_path

from lungseg_app.errors import InputError
from lungseg_app.store.standing import State

USER, PASSWORD = "MONAI_LABEL_DICOMWEB_USERNAME", "MONAI_LABEL_DICOMWEB_PASSWORD"
TOKEN, FOLDER, SEND = "LUNGSEG_PACS_TOKEN", "LUNGSEG_PACS_FOLDER", "LUNGSEG_PACS_SEND"
_SENDABLE = (State.READ, State.AGREED, State.DISPUTED, State.APPROVED)


def is_address(studies: str) -> bool:
    return "://" in studies


def without_credentials(address: str) -> str:
    """Any in the address move to the environment, where nothing prints them."""
    try:
        parts = urlsplit(address)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.query
    except ValueError:
        usable = False
    if not usable:
        raise InputError("expected a folder, or a DICOMweb address such as https://HOST/dicom-web")
    if parts.username:
        os.environ.update({USER: unquote(parts.username), PASSWORD: unquote(parts.password or "")})
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def states_to_send() -> frozenset[State]:
    """A case's label goes to the PACS while it is in one of these. Unless the admin names some, there are none."""
    words = os.environ.get(SEND, "").replace(",", " ").lower().split()
    for word in (word for word in words if word not in _SENDABLE):
        raise InputError(f"expected the states to send as any of {','.join(_SENDABLE)}, got {word!r}")
    return frozenset(map(State, words))


def folder_for(address: str) -> Path:
    """It holds labels and model versions as well as copies, so it is no cache folder that a cleaner may empty."""
    name = f"{urlsplit(address).hostname}-{hashlib.sha256(address.encode()).hexdigest()[:8]}".replace(":", "-")
    folder = Path(os.environ.get(FOLDER) or user_data_path("lungseg") / name)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
