"""A live view of a scene in the browser. Calling it needs the extra `viewer`."""

from ngp.viewer.viewing import view

__all__ = ["view"]
