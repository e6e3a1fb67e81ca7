"""A client that speaks viser's protocol as its page does, and draws nothing."""

import io
import math
import time

import msgspec
import numpy as np
import viser
import zstandard
from PIL import Image
from scipy.spatial.transform import Rotation
from websockets.sync.client import connect


class Tab:
    """Connects to the viewer at `url` with a window of `size`.

    Attributes:
        pictures: Each one received, as (time, JPEG file).
        controls, nodes: The messages that made the panels' parts and the things on the stage.
        camera: What the server last said of "position", "look_at" and "fov".
    """

    def __init__(self, url, size):
        self.size, self.pictures = size, []
        self.controls, self.nodes, self.camera = {}, {}, {}
        protocol = f"viser-v{viser.__version__}"
        self._socket = connect(
            url.replace("http", "ws", 1), subprotocols=[protocol], max_size=None, proxy=None
        )

    def close(self):
        self._socket.close()

    def send(self, kind, **fields):
        self._socket.send(msgspec.msgpack.encode({"type": kind, **fields}))

    def look(self, position, look_at=(0, 0, 0), fov=0.7):
        """Move the camera, on the stage."""
        forward = np.subtract(look_at, position) / math.dist(look_at, position)
        right = np.cross(forward, [0, 0, 1]) / math.hypot(*forward[:2])
        axes = np.stack([right, np.cross(forward, right), forward], axis=1)
        self.send(
            "ViewerCameraMessage",
            wxyz=np.roll(Rotation.from_matrix(axes).as_quat(), 1).tolist(),
            position=[*map(float, position)],
            look_at=[*map(float, look_at)],
            up_direction=[0.0, 0.0, 1.0],
            fov=fov,
            near=0.01,
            far=1000.0,
            image_width=self.size[0],
            image_height=self.size[1],
        )

    def control(self, label):
        return next((c for c in self.controls.values() if c["props"].get("label") == label), None)

    def set(self, label, value=True):
        """Change a control, or click a button."""
        self.send("GuiUpdateMessage", uuid=self.control(label)["uuid"], updates={"value": value})

    @property
    def text(self):
        return "\n".join(c["props"].get("content", "") for c in self.controls.values())

    @property
    def picture(self):
        """The latest one, as floats [H, W, 3] from 0 to 1."""
        return np.asarray(Image.open(io.BytesIO(self.pictures[-1][1]))) / 255

    def wait(self, condition, timeout=60):
        """Take messages until `condition()` holds."""
        deadline = time.monotonic() + timeout
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"The viewer did not answer. Its page says: {self.text}")
            self.listen(0.01)

    def listen(self, seconds):
        """Take messages for so long."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            try:
                data = self._socket.recv(left)
            except TimeoutError:
                return
            packed = data[16 : 16 + int.from_bytes(data[8:16], "little")]
            for message in msgspec.msgpack.decode(zstandard.decompress(packed))["messages"]:
                self._take(message.pop("type"), message)

    def _take(self, kind, message):
        if kind == "BackgroundImageMessage" and message["rgb_data"]:
            self.pictures.append((time.monotonic(), message["rgb_data"]))
        elif kind in ("SetCameraPositionMessage", "SetCameraLookAtMessage", "SetCameraFovMessage"):
            self.camera |= {key: value for key, value in message.items() if key != "initial"}
        elif kind == "GuiUpdateMessage":
            self.controls[message["uuid"]]["props"] |= message["updates"]
        elif kind == "RemoveSceneNodeMessage":
            self.nodes.pop(message["name"], None)
        elif "props" in message and "uuid" in message:
            self.controls[message["uuid"]] = message
        elif "props" in message:
            self.nodes[message["name"]] = message
