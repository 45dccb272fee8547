// The mask that OHIF draws and its brush paints, read and written as runs: starts and stops, slice after slice.
const ID = 'lungseg';

// Most slices are, and eight bytes at a time is several times as fast as looking for a marked one.
function isBlank({ buffer, byteOffset, byteLength }) {
  if (byteOffset % 8 || byteLength % 8) return false;
  const words = new Float64Array(buffer, byteOffset, byteLength / 8);
  for (let n = 0; n < words.length; n++) if (words[n] !== 0) return false;
  return true;
}

// The server's place for a slice or frame. OHIF stacks by the slices' own numbers, which may run the other way.
export function positionOf(imageId) {
  const [, instance, frame] = imageId.match(/\.(\d+)\/frames\/(\d+)/);
  return Number(instance) + Number(frame) - 2;
}

export class Labelmap {
  static async create(services, displaySet, name) {
    const segments = { 1: { segmentIndex: 1, label: name, active: true } };
    await services.segmentationService.createLabelmapForDisplaySet(displaySet, {
      segmentationId: ID,
      label: name,
      segments,
    });
    return new Labelmap(
      services,
      displaySet.imageIds.toSorted((a, b) => positionOf(a) - positionOf(b)),
    );
  }

  constructor(services, imageIds) {
    this.services = services;
    this.imageIds = imageIds;
    const own = cornerstoneTools.segmentation.state.getSegmentation(ID).representationData.Labelmap.imageIds;
    const images = new Map(
      own.map((id) => cornerstone.cache.getImage(id)).map((image) => [image.referencedImageId, image]),
    );
    this.images = imageIds.map((id) => images.get(id));
    this.count = imageIds.length;
    this.columns = this.images[0].columns;
    this.area = this.columns * this.images[0].rows;
  }

  // Those that show slices.
  viewports() {
    const { cornerstoneViewportService: service } = this.services;
    const all = service.getViewportIds().map((id) => service.getCornerstoneViewport(id));
    return all.filter((each) => each?.getImageData() && each.type !== cornerstone.Enums.ViewportType.VOLUME_3D);
  }

  // A new layout has new viewports, and none of them shows the mask until it is told to.
  async showEverywhere() {
    const { segmentationService } = this.services;
    for (const { id } of this.viewports()) {
      if (!segmentationService.getSegmentationRepresentations(id, { segmentationId: ID }).length) {
        await segmentationService.addSegmentationRepresentation(id, { segmentationId: ID, type: 'Labelmap' });
      }
    }
    segmentationService.setStyle({ type: 'Labelmap' }, { fillAlpha: 0.15, outlineWidth: 2 });
  }

  read() {
    const runs = [];
    this.images.forEach((image, slice) => {
      const pixels = image.getPixelData();
      if (isBlank(pixels)) return;
      for (let first = pixels.indexOf(1); first >= 0;) {
        const gap = pixels.indexOf(0, first);
        const stop = gap < 0 ? pixels.length : gap;
        runs.push(slice * this.area + first, slice * this.area + stop);
        first = pixels.indexOf(1, stop);
      }
    });
    return runs;
  }

  write(runs, before) {
    const changed = new Set();
    for (const [list, value] of [
      [before, 0],
      [runs, 1],
    ]) {
      for (let n = 0; n < list.length; n += 2) {
        const slice = Math.floor(list[n] / this.area);
        this.images[slice].getPixelData().fill(value, list[n] - slice * this.area, list[n + 1] - slice * this.area);
        changed.add(slice);
      }
    }
    // Once MPR is on, the slices are also a volume, which has its own order and uploads only what it is told changed.
    const { volumeId } = cornerstoneTools.segmentation.state.getSegmentation(ID).representationData.Labelmap;
    const order = volumeId && cornerstone.cache.getVolume(volumeId)?.imageIds;
    const slices = [...changed].map((slice) => (order ? order.indexOf(this.images[slice].imageId) : slice));
    cornerstoneTools.segmentation.triggerSegmentationEvents.triggerSegmentationDataModified(ID, slices);
  }

  holds([i, j, k]) {
    return this.images[k].getPixelData()[j * this.columns + i] === 1;
  }

  // The [i, j, k] of a point in a viewport. k counts the server's slices, whatever order the viewport has.
  indexAt(viewport, world) {
    const [i, j, k] = cornerstone.utilities.transformWorldToIndex(viewport.getImageData().imageData, world);
    const isStack = viewport.type === cornerstone.Enums.ViewportType.STACK;
    return [i, j, this.imageIds.indexOf(isStack ? viewport.getCurrentImageId() : viewport.getImageIds()[k])];
  }

  worldOf([i, j, k]) {
    return cornerstone.utilities.imageToWorldCoords(this.imageIds[k], [i + 0.5, j + 0.5]);
  }

  frameShown() {
    const { cornerstoneViewportService: viewports, viewportGridService: grid } = this.services;
    const imageId = viewports.getCornerstoneViewport(grid.getActiveViewportId())?.getCurrentImageId();
    return imageId ? positionOf(imageId) : 0;
  }

  async jumpTo([i, j, k]) {
    const { cornerstoneViewportService } = this.services;
    for (const id of cornerstoneViewportService.getViewportIds()) {
      const viewport = cornerstoneViewportService.getCornerstoneViewport(id);
      if (viewport?.type === cornerstone.Enums.ViewportType.STACK) {
        const imageIndex = viewport.getImageIds().indexOf(this.imageIds[k]);
        await cornerstone.utilities.jumpToSlice(viewport.element, { imageIndex });
      } else if (viewport?.type === cornerstone.Enums.ViewportType.ORTHOGRAPHIC) {
        const slice = viewport.getImageIds().indexOf(this.imageIds[k]);
        viewport.jumpToWorld(viewport.getImageData().imageData.indexToWorld([i, j, slice]));
      }
    }
  }
}
