"""`view_image`: shows a picture to the model."""

from io import BytesIO
from typing import Literal
lazy from base64 import b64encode

lazy from PIL import GifImagePlugin, Image, ImageOps, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from forge.protocol.errors import ForgeError
from forge.protocol.tools import Capability, ToolResult
from forge.tools import disk
from forge.tools.disk import invalid
from forge.tools.executor import Arguments, ToolCallContext, ToolExecutor

MAX_BYTES = 8 << 20
MAX_PIXELS = 80_000_000
LONGER_SIDE = 2048


class ImageArguments(Arguments):
    path: str
    """A PNG, JPEG, GIF or WebP file of up to 8 MiB."""
    detail: Literal["high", "original"] = "high"
    """'high' shrinks the longer side to 2048 pixels. 'original' sends the file as it is."""


class ViewImage(ToolExecutor[ImageArguments]):
    name = "view_image"
    description = "Shows you an image file."
    capability = Capability.READ
    confinement = "boundary"
    arguments = ImageArguments

    def run(self, arguments: ImageArguments, context: ToolCallContext) -> ToolResult:
        path = arguments.path
        file, real = disk.open_file(context.boundary, path)
        with file:
            data = disk.read_all(file, path, MAX_BYTES)
        try:
            kind, image = _opened(data, path)
            with image:
                note = f"{path}: {image.width}x{image.height} {kind.upper()}"
                if arguments.detail == "high" and max(image.size) > LONGER_SIDE:
                    kind, data, (width, height) = _shrunk(image, kind)
                    note += f", shown at {width}x{height}"
                else:
                    # A model's API refuses the whole conversation over one image that it cannot decode.
                    image.draft(None, (1, 1))
                    image.load()
        except ForgeError:
            raise
        except Exception as error:  # Pillow's decoders raise all sorts
            raise invalid(f"{path} is a damaged image: {error}.") from None
        url = f"data:image/{kind};base64,{b64encode(data).decode()}"
        item = {"type": "input_image", "image_url": url, "detail": arguments.detail}
        return ToolResult(f"{note}.", structured={"content_items": [item], "path": real, "bytes": len(data)})


def _opened(data: bytes, path: str) -> tuple[str, Image.Image]:
    """Reads only the header. `Image.open` would try other decoders, and warn of large images before we refuse them."""
    image: Image.Image
    if data.startswith(b"\x89PNG\r\n\x1a\n"):
        kind, image = "png", PngImagePlugin.PngImageFile(BytesIO(data))
    elif data.startswith(b"\xff\xd8\xff"):
        kind, image = "jpeg", JpegImagePlugin.JpegImageFile(BytesIO(data))
    elif data.startswith((b"GIF87a", b"GIF89a")):
        kind, image = "gif", GifImagePlugin.GifImageFile(BytesIO(data))
    elif data.startswith(b"RIFF") and data.startswith(b"WEBP", 8):
        kind, image = "webp", WebPImagePlugin.WebPImageFile(BytesIO(data))
    else:
        raise invalid(f"{path} is not a PNG, JPEG, GIF or WebP image.")
    if image.width * image.height > MAX_PIXELS:
        raise invalid(f"{path} is {image.width}x{image.height}, more than {MAX_PIXELS:,} pixels.", "Crop or shrink it.")
    return kind, image


def _shrunk(image: Image.Image, kind: str) -> tuple[str, bytes, tuple[int, int]]:
    """An animation becomes its first frame."""
    if image.mode == "I;16":  # converting would clip it to white
        image = image.point(lambda level: level / 256).convert("L")
    elif kind != "jpeg" and (image.mode not in ("L", "RGB", "RGBA") or "transparency" in image.info):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")  # palettes cannot be blended
    # Not `thumbnail`, which rounds the short side of a thin strip down to nothing.
    width, height = (max(round(side * LONGER_SIDE / max(image.size)), 1) for side in image.size)
    image.draft(None, (width, height))
    image = image.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=3)
    # Saving drops the EXIF data, so its rotation goes into the pixels.
    ImageOps.exif_transpose(image, in_place=True)
    if kind in ("png", "gif") and len(data := _saved(image, "png")) <= MAX_BYTES:
        return "png", data, image.size
    kind = "jpeg" if kind == "jpeg" else "webp"
    return kind, _saved(image.convert("RGB") if image.mode == "CMYK" else image, kind), image.size


def _saved(image: Image.Image, kind: str) -> bytes:
    image.save(saved := BytesIO(), kind, quality=90)
    return saved.getvalue()
