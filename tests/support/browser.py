"""OHIF in headless Chromium, used as a reader uses it."""

import io
import re
from contextlib import contextmanager

import numpy as np
from PIL import Image as Picture
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import program

expect.set_options(timeout=40_000)

# Read straight from what cornerstone draws, so that none of the mode's own code is trusted.
_MASK = """() => {
  const [segmentation] = cornerstoneTools.segmentation.state.getSegmentations();
  return segmentation.representationData.Labelmap.imageIds.flatMap((id) => {
    const image = cornerstone.cache.getImage(id);
    const [, instance, frame] = image.referencedImageId.match(/\\.(\\d+)\\/frames\\/(\\d+)/);
    const marked = [];
    image.getPixelData().forEach((value, n) => {
      if (value) marked.push([+instance + +frame - 2, Math.floor(n / image.columns), n % image.columns]);
    });
    return marked;
  });
}"""
_ON_SCREEN = """([id, index, world]) => {
  const viewport = services.cornerstoneViewportService.getCornerstoneViewport(id);
  const at = world ?? viewport.getImageData().imageData.indexToWorld([index[2], index[1], 0]);
  const [x, y] = viewport.worldToCanvas(at);
  const { left, top } = viewport.element.getBoundingClientRect();
  return [left + x, top + y];
}"""


@contextmanager
def chromium():
    path = program("chromium", "chromium")
    with sync_playwright() as playwright:
        flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--ignore-gpu-blocklist"]
        # Readers' browsers keep pages in their back/forward cache, which Playwright would turn off.
        usual = ["--disable-back-forward-cache"]
        browser = playwright.chromium.launch(executable_path=path, args=flags, ignore_default_args=usual)
        yield browser
        browser.close()


def loaded(images):
    expect(images.first).to_be_visible()
    images.page.wait_for_function("all => all.every(image => image.naturalWidth)", arg=images.element_handles())
    return images.count()


class Viewer:
    def __init__(self, browser, server, size=(1200, 700), prefix=""):
        """``prefix`` is a user's, on a server that has some."""
        self.server, self.errors, self.foreign, self.prefix = server, [], [], prefix
        self.page = browser.new_context(viewport=dict(zip(("width", "height"), size, strict=True))).new_page()
        self.page.set_default_timeout(40_000)
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on(
            "console", lambda message: "Content Security" in message.text and self.foreign.append(message.text)
        )
        self.page.on(
            "request", lambda r: r.url.startswith((server.url, "blob:", "data:")) or self.foreign.append(r.url)
        )
        self.status = self.page.locator("#lungseg-status")
        self.lesions = self.page.locator("#lungseg-lesions button[title^=Show]")
        self.notices = self.page.locator("#lungseg-notices")
        if prefix:
            self.page.goto(server.url + prefix)

    def address(self, case):
        [study] = self.server.call("GET", f"{self.prefix}/dicomweb/studies", params={"PatientName": case}).json()
        return f"{self.server.url}/ohif/lung?StudyInstanceUIDs={study['0020000D']['Value'][0]}"

    def open(self, case):
        self.page.goto(self.address(case))
        self.settled()

    def settled(self):
        expect(self.status).to_be_visible()
        self.page.evaluate("() => new Promise((done) => setTimeout(done, 100))")
        expect(self.status).to_contain_text("ubmitted")

    def press(self, key):
        self.page.keyboard.press(key)
        self.settled()

    def answering(self, key, accept):
        """Presses a key that asks a question, and gives the question."""
        asked = []
        self.page.once("dialog", lambda d: (asked.append(d.message), d.accept() if accept else d.dismiss()))
        self.press(key)
        [question] = asked
        return question

    def at(self, index, geometry=None, viewport="default"):
        """Where on the page a voxel of the slice shown is. With ``geometry``, by its place in the patient."""
        world = geometry and geometry.to_world(index).tolist()
        return self.page.evaluate(_ON_SCREEN, [viewport, list(map(int, index)), world])

    def mask(self, shape):
        voxels = np.zeros(shape, bool)
        voxels[tuple(np.array(self.page.evaluate(_MASK), int).reshape(-1, 3).T)] = True
        return voxels

    def slice_shown(self):
        shown = "services.cornerstoneViewportService.getCornerstoneViewport('default').getCurrentImageId()"
        return sum(map(int, re.search(r"\.(\d+)/frames/(\d+)", self.page.evaluate(shown)).groups())) - 2

    def stroke(self, *indices, geometry=None, viewport="default"):
        """Drag over voxels of the slice shown."""
        for number, index in enumerate(indices):
            self.page.mouse.move(*self.at(index, geometry, viewport), steps=1 + 11 * number)
            if not number:
                self.page.mouse.down()
        self.page.mouse.up()
        self.page.wait_for_timeout(500)
        self.settled()

    def outline_pixels(self, viewport):
        """How many pixels of a viewport have the mask's red."""
        self.page.mouse.move(0, 0)
        self.page.wait_for_timeout(1500)
        shot = self.page.locator(f"[data-viewport-uid={viewport}]").screenshot()
        red, green, _ = np.asarray(Picture.open(io.BytesIO(shot)).convert("RGB"), int).T
        return np.count_nonzero(red > green + 15)
