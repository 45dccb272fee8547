"""Slicer's own volume and segmentation logic, called as the MONAI Label plugin's widget calls it.

Slicer has no build for the project's Python, so this runs in another, and answers the calls of ``slicer_scene``.
"""

import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy


class Scene:
    def __init__(self, volume_file, labels):
        self.scene = slicer.vtkMRMLScene()
        self.volumes, self.logic = slicer.vtkSlicerVolumesLogic(), slicer.vtkSlicerSegmentationsModuleLogic()
        self.volumes.SetMRMLScene(self.scene)
        self.logic.SetMRMLScene(self.scene)
        self.volume = self.volumes.AddArchetypeVolume(volume_file, "volume", 0)
        self.node = self.scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
        self.node.SetReferenceImageGeometryParameterFromVolumeNode(self.volume)
        self.labels = []
        self.add_segments(labels)

    def add_segments(self, labels):
        for label in labels:
            self.node.GetSegmentation().AddEmptySegment(label, label)
            # Slicer writes a .seg.nrrd through the grid of its first segment, and an empty one has none of its own.
            matrix = vtk.vtkMatrix4x4()
            self.volume.GetIJKToRASMatrix(matrix)
            self.node.GetBinaryLabelmapInternalRepresentation(label).SetImageToWorldMatrix(matrix)
            self.labels.append(label)

    def take_result(self, mask_file, labels):
        self._import(self.volumes.AddArchetypeVolume(mask_file, "result", 1), labels)

    def _import(self, labelmap, labels):
        assert self.logic.ImportLabelmapToSegmentationNode(labelmap, self.node, _strings(labels))

    def _export(self, labels):
        labelmap = self.scene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode")
        whole = slicer.vtkSegmentation.EXTENT_REFERENCE_GEOMETRY
        assert self.logic.ExportSegmentsToLabelmapNode(self.node, _strings(labels), labelmap, self.volume, whole)
        return labelmap

    def segment(self, label):
        labelmap, matrix = self._export([label]), vtk.vtkMatrix4x4()
        labelmap.GetIJKToRASMatrix(matrix)
        affine = np.array([[matrix.GetElement(row, column) for column in (2, 1, 0, 3)] for row in range(4)])
        return _array(labelmap) > 0, np.diag([-1, -1, 1, 1]) @ affine

    def paint(self, label, voxels):
        labelmap = self._export([label])
        _array(labelmap)[:] = voxels
        labelmap.GetImageData().Modified()
        self._import(labelmap, [label])

    def save(self, path):
        """Writes the label as Submit does, and gives the parameters that go with it."""
        if path.endswith(".seg.nrrd"):
            node = self.node
        else:
            node = self.scene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode")
            assert self.logic.ExportSegmentsToLabelmapNode(self.node, _strings(self.labels), node, self.volume)
        self._write(node, path)
        return {"label_info": [{"name": label, "idx": index + 1} for index, label in enumerate(self.labels)]}

    def write_volume(self, path):
        self._write(self.volume, path)

    def write_segmentation(self, path):
        self._write(self.node, path)

    def _write(self, node, path):
        storage = node.CreateDefaultStorageNode()
        self.scene.AddNode(storage)
        storage.SetFileName(path)
        assert storage.WriteData(node)


def _strings(words):
    array = vtk.vtkStringArray()
    for word in words:
        array.InsertNextValue(word)
    return array


def _array(node):
    data = node.GetImageData()
    return vtk_to_numpy(data.GetPointData().GetScalars()).reshape(data.GetDimensions()[::-1])


def answer(connection):
    scenes = {}
    while True:
        number, method, arguments = connection.recv()
        try:
            if method == "open":
                scenes[number], result = Scene(*arguments), None
            else:
                result = getattr(scenes[number], method)(*arguments)
            connection.send((None, result))
        except Exception:
            connection.send((traceback.format_exc(), None))


if __name__ == "__main__":
    with suppress(EOFError):
        answer(Connection(int(sys.argv[1])))
