"""A result's images, for systems that carry them apart from its text."""

from typing import Any, NamedTuple

from forge.protocol.tools import ToolResult


class Picture(NamedTuple):
    mime_type: str
    base64: str
    notes: dict[str, Any]
    """The rest of its item, such as `detail`."""


def split(result: ToolResult) -> tuple[list[Picture], dict[str, Any] | None]:
    """The images, and the structured result without them, so that no model is sent one again as text."""
    if not (result.structured and (urls := result.images)):
        return [], result.structured
    rest, pictures, others = dict(result.structured), [], []
    for item in rest.pop("content_items"):
        if isinstance(item, dict) and item.get("image_url") in urls and ";base64," in item["image_url"]:
            notes = dict(item)
            mime_type, _, data = notes.pop("image_url").removeprefix("data:").partition(";base64,")
            pictures.append(Picture(mime_type, data, notes))
        else:
            others.append(item)
    return pictures, rest | ({"content_items": others} if others else {})
