"""Where the presets and the demo scene lie."""

from pathlib import Path

# A wheel holds configs/ and assets/ inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent

PRESETS = _ROOT / "configs"
DEMO_SCENE = _ROOT / "assets" / "demo"
