"""What runs in each tab: tab.js, which draws splats on the visitor's own graphics chip."""

import json
from importlib.resources import files

import viser
from viser._messages import RunJavascriptMessage

from ngp.io.splats.page import StagedSplats, script
from ngp.viewer.page import Page


class Tab:
    """Gives a tab the script, and then what it lacks to show the splats."""

    def __init__(self, client: viser.ClientHandle, page: Page) -> None:
        self._client, self._painter, self._stage = client, page.painter, page.stage
        ours = (files(__package__) / "tab.js").read_text("utf-8")
        _run(client, f"document.title = {json.dumps(f'{page.source.name} - fused-ngp')}")
        _run(client, script("renderer.js") + ours)
        self._splats: StagedSplats | None = None
        self._settings: object = None

    def update(self) -> None:
        client, painter = self._client, self._painter
        settings = painter.settings if painter.output == "splats" else None
        if settings and painter.splats and painter.splats is not self._splats:
            self._splats = painter.splats
            _run(client, f"ngpSplats.load(...{json.dumps(painter.splats)})")
        if settings == self._settings:
            return
        self._settings, shown = settings, None
        if settings:
            client.scene.set_background_image(None)
            shown = {
                "background": [float(painter.background != "black")] * 3,
                "crop": [self._stage.unit_from_stage(painter.crop)] if painter.crop else [],
                "erased": [self._stage.unit_from_stage(box) for box in painter.hidden],
            }
        _run(client, f"ngpSplats.show({json.dumps(shown)})")


def _run(client: viser.ClientHandle, source: str) -> None:
    client._websock_connection.queue_message(RunJavascriptMessage(source))
