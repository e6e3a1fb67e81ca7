"""The cameras that Metashape exports as XML, restated as the content of a transforms.json."""

from collections import Counter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from ngp.errors import InputError
from ngp.io.datasets.transforms import Transforms
from ngp.io.files.json_file import as_number, as_size, naming_file
from ngp.io.files.repairs import Repairs
from ngp.io.files.text import read_text

_MODELS = {"frame": "OPENCV", "fisheye": "OPENCV_FISHEYE"}


def read_metashape(file: Path, repairs: Repairs) -> Transforms:
    """The enabled cameras of the chunk's largest component, in the frame that scale bars give."""
    try:
        chunk = ElementTree.fromstring(read_text(file).lstrip()).find("chunk")
    except ElementTree.ParseError as error:
        raise InputError(f"{file} is not valid XML: {error}. Export it again.") from error
    listed = [] if chunk is None else chunk.findall("cameras//camera")
    cameras = [camera for camera in listed if camera.get("enabled") not in ("false", "0")]
    if chunk is None or not cameras:
        raise InputError(f"{file} lists no cameras. Write it with Metashape's Export Cameras.")

    sizes = Counter(x.get("component_id") for x in cameras if x.find("transform") is not None)
    largest = max(sizes, key=sizes.__getitem__, default=None)
    if len(sizes) > 1:
        repairs.note(f"took the largest of {len(sizes)} components", str(largest))
    components = {x.get("id"): x.find("transform") for x in chunk.findall("components/component")}
    placement = components.get(largest)
    sensors = {sensor.get("id"): sensor for sensor in chunk.findall("sensors/sensor")}
    frames = []
    with naming_file(file):
        similarity = _similarity(chunk.find("transform") if placement is None else placement)
        for camera in cameras:
            frame: dict[str, Any] = {"file_path": camera.get("label")}
            if camera.find("transform") is None:  # It is not aligned, which `Transforms` reports.
                frames.append(frame)
            elif camera.get("component_id") == largest:
                frame["transform_matrix"] = _pose(camera, *similarity)
                frames.append(frame | _lens(sensors.get(camera.get("sensor_id"))))
    return Transforms(file, {"pose_convention": "opencv", "frames": frames}, repairs)


def _numbers(parent: Element, tag: str, count: int) -> NDArray[np.float64]:
    words = parent.findtext(tag, "").split()
    if len(words) != count:
        raise InputError(f"<{tag}> must hold {count} numbers, not {len(words)}. Export it again.")
    return np.array([as_number(word, tag) for word in words])


def _similarity(
    transform: Element | None,
) -> tuple[NDArray[np.float64], NDArray[np.float64], float]:
    """The rotation, translation and scale that lead from the chunk's own frame to the world."""
    rotation, translation, scale = np.eye(3), np.zeros(3), 1.0
    if transform is not None:
        if transform.find("rotation") is not None:
            rotation = _numbers(transform, "rotation", 9).reshape(3, 3)
        if transform.find("translation") is not None:
            translation = _numbers(transform, "translation", 3)
        scale = as_number(transform.findtext("scale", "1"), "scale")
    return rotation, translation, scale


def _pose(
    camera: Element, rotation: NDArray[np.float64], translation: NDArray[np.float64], scale: float
) -> list[list[float]]:
    pose = rotation @ _numbers(camera, "transform", 16).reshape(4, 4)[:3]
    pose[:, 3] = scale * pose[:, 3] + translation
    return pose.tolist()


def _lens(sensor: Element | None) -> dict[str, Any]:
    """Metashape's u is w / 2 + cx + (f + b1) x + b2 y, and its p1 and p2 are OpenCV's p2 and p1."""
    found = [] if sensor is None else sensor.findall("calibration")
    calibration = min(found, key=lambda x: x.get("class") != "adjusted", default=None)
    if sensor is None or calibration is None:
        raise InputError("an aligned camera has no calibration. Optimize the cameras, and export.")
    resolution = next(calibration.iter("resolution"), sensor.find("resolution"))
    size = {} if resolution is None else resolution.attrib
    width, height = (as_size(size.get(key), key) for key in ("width", "height"))

    def value(tag: str) -> float:
        return as_number(calibration.findtext(tag, "0"), tag)

    if value("p3") or value("p4"):
        raise InputError("p3 and p4 are not supported. Optimize the cameras without them.")
    if value("fx"):  # Before version 1.3, in OpenCV's terms.
        fx, fy, cx, cy, skew = map(value, ("fx", "fy", "cx", "cy", "skew"))
    else:
        fx, fy, skew = value("f") + value("b1"), value("f"), value("b2")
        cx, cy = width / 2 + value("cx"), height / 2 + value("cy")
    kind = sensor.get("type", "frame")
    return {
        "camera_model": _MODELS.get(kind, kind),
        "w": width,
        "h": height,
        "fl_x": fx,
        "fl_y": fy,
        "cx": cx,
        "cy": cy,
        "skew": skew,
        "distortion_params": [value(tag) for tag in ("k1", "k2", "k3", "k4", "p2", "p1")],
    }
