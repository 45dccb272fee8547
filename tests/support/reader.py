"""A reader who works through the requests that Slicer and scripts send."""

import json

from lungseg_app.imaging import Mask
from lungseg_app.imaging.files import read_image
from lungseg_app.imaging.labels import read_mask, write_mask
from tests.support.server import plugin


class Reader:
    """At one case, with the Slicer plugin's own client."""

    def __init__(self, server, name, case, scratch):
        self.server, self.case, self.scratch, self._prefix = server, case, scratch, f"/u/{server.secrets[name]}"
        self.name = name
        self.client = plugin.MONAILabelClient(server.url + self._prefix, str(scratch), "user-xyz")
        self.image = read_image(server.studies / f"{case}.nrrd")

    def call(self, method, path, **query):
        return self.server.call(method, self._prefix + path, params={"image": self.case, "label": self.case} | query)

    def infer(self, model="auto", sent=None, **params):
        file, self.reply = self.client.infer(model, self.case, params, None if sent is None else self._written(sent))
        return read_mask(self.scratch / file, self.image).voxels

    def _written(self, mask):
        write_mask(mask if isinstance(mask, Mask) else Mask(mask, self.image.geometry), self.scratch / "mask.nrrd")
        return str(self.scratch / "mask.nrrd")

    def submit(self, mask, tag="", **params):
        return self.client.save_label(self.case, self._written(mask), tag, params)

    def download(self, **query):
        reply = self.call("GET", "/datastore/label", **query)
        (self.scratch / "label.nrrd").write_bytes(reply.content)
        return read_mask(self.scratch / "label.nrrd", self.image) if reply.ok else None

    def note(self, tag, status, comment=""):
        notes = json.dumps({"segmentationMeta": {"status": status, "comment": comment}})
        path = f"{self._prefix}/datastore/updatelabelinfo?label={self.case}&tag={tag}"
        return self.server.call("PUT", path, data={"params": notes})

    def history(self):
        return self.call("GET", "/datastore/label/history").json()
