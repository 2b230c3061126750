"""view_image."""

import os
import struct
import zlib
from base64 import b64decode
from io import BytesIO

import pytest
from PIL import ExifTags, Image

from forge.protocol.errors import Code
from forge.tools import images


def sent(result):
    [url] = result.images
    header, data = url.split(",")
    image = Image.open(BytesIO(b64decode(data)))
    assert header == f"data:{image.get_format_mimetype()};base64"
    assert result.structured["bytes"] == len(b64decode(data))
    return image, b64decode(data)


@pytest.fixture
def view(runtime):
    return lambda path, **arguments: runtime.call_tool("view_image", {"path": path, **arguments})


def test_images_reach_the_model(call, root):
    for kind in ("png", "jpeg", "gif", "webp"):
        Image.new("RGB", (30, 20), "red").save(root / "misnamed.txt", kind)
        result = call("view_image", path="misnamed.txt")
        assert result.content == f"misnamed.txt: 30x20 {kind.upper()}."
        assert sent(result)[1] == (root / "misnamed.txt").read_bytes()
    Image.new("RGB", (4096, 100)).save(root / "wide.png")
    result = call("view_image", path="wide.png")
    assert sent(result)[0].size == (2048, 50)
    assert result.structured["path"] == str(root / "wide.png")
    assert result.structured["content_items"] == [
        {"type": "input_image", "image_url": result.images[0], "detail": "high"}
    ]
    assert sent(call("view_image", path="wide.png", detail="original"))[1] == (root / "wide.png").read_bytes()
    assert call("view_image", path="wide.png", detail="low").code == Code.VALIDATION
    (root / "wide.png").rename(root.parent / "outside/wide.png")
    (root / "link.png").symlink_to("../outside/wide.png")
    assert call("view_image", path="link.png").code == Code.PERMISSION_DENIED


@pytest.mark.parametrize("kind", ["jpeg", "png", "webp"])
def test_shrinking_turns_a_photo_upright(view, root, kind):
    photo, exif = Image.new("RGB", (4096, 200), "blue"), Image.Exif()
    photo.paste("red", (0, 0, 2048, 200))
    exif[ExifTags.Base.Orientation] = 6
    photo.save(root / "photo", kind, exif=exif)
    image, _ = sent(view("photo"))
    assert image.size == (100, 2048)
    assert image.getpixel((50, 10))[0] > 200 > image.getpixel((50, 2040))[0]
    assert ExifTags.Base.Orientation not in image.getexif()


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "options", "seen"),
    [
        ("RGBA", (0, 0, 0, 0), "png", {}, (0, 0, 0, 0)),
        ("P", 0, "gif", {"transparency": 0}, (0, 0, 0, 0)),
        ("1", 1, "png", {}, (255, 255, 255, 255)),
        ("I;16", 0x8000, "png", {}, (128, 128, 128, 255)),
        ("CMYK", (0, 0, 0, 0), "jpeg", {}, (255, 255, 255, 255)),
    ],
)
def test_shrinking_keeps_the_look_of_every_mode(view, root, mode, colour, kind, options, seen):
    Image.new(mode, (5000, 1), colour).save(root / "image", kind, **options)
    image, _ = sent(view("image"))
    assert image.size == (2048, 1)
    assert image.convert("RGBA").getpixel((9, 0)) == seen


def test_a_png_that_shrinking_makes_too_large_is_sent_lossy(view, root, monkeypatch):
    Image.effect_noise((2100, 50), 100).convert("1").save(root / "noise.png")
    monkeypatch.setattr(images, "MAX_BYTES", (root / "noise.png").stat().st_size)
    assert sent(view("noise.png"))[0].format == "WEBP"


def test_what_is_not_a_sound_image_is_refused(view, root):
    Image.effect_noise((64, 64), 100).save(root / "image", "png")
    png = (root / "image").read_bytes()
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + png[24:29]
    for data, problem in (
        (b"<svg/>", "not a PNG, JPEG, GIF or WebP"),
        (b"RIFF\0\0\0\0WAVE", "not a PNG, JPEG, GIF or WebP"),
        (b"\xff\xd8\xff", "damaged"),
        (png[: len(png) // 2], "damaged"),
        (png + bytes(images.MAX_BYTES), "larger than 8 MiB"),
        (png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:], "more than 80,000,000 pixels"),
    ):
        (root / "image").write_bytes(data)
        for detail in ("high", "original"):
            result = view("image", detail=detail)
            assert result.code == Code.VALIDATION
            assert problem in result.content
    os.mkfifo(root / "pipe")
    assert "not a regular file" in view("pipe").content
