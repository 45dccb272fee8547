// Playing a clip. OHIF's own player fails on a stack of frames, and would slow down wherever drawing does.
const playing = new Map();

// The frame shown follows the clock, so a slow computer leaves frames out and keeps the clip's rate.
function playClip(element, { framesPerSecond }) {
  const { viewport } = cornerstone.getEnabledElement(element);
  const [first, began] = [viewport.getCurrentImageIdIndex(), performance.now()];
  const advance = () => {
    const elapsed = Math.floor(((performance.now() - began) * framesPerSecond) / 1000);
    const delta = ((first + elapsed) % viewport.getImageIds().length) - viewport.getTargetImageIdIndex();
    if (delta) cornerstone.utilities.scroll(viewport, { delta });
    playing.set(element, window.requestAnimationFrame(advance));
  };
  stopClip(element);
  advance();
}

function stopClip(element) {
  window.cancelAnimationFrame(playing.get(element));
  playing.delete(element);
}

export function installPlayer({ cineService }) {
  cineService.setServiceImplementation({ playClip, stopClip, getSyncedViewports: () => [] });
}

export function togglePlaying({ cineService, viewportGridService }) {
  cineService.setIsCineEnabled(true);
  cineService.setCine({ id: viewportGridService.getActiveViewportId(), isPlaying: !playing.size });
}

// At once, so that a click or a stroke lands in the one frame that the reader saw.
export function stopPlaying({ cineService }) {
  for (const element of [...playing.keys()]) {
    stopClip(element);
    cineService.setCine({ id: element.dataset.viewportUid, isPlaying: false });
  }
}
