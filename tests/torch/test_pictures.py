"""Decoded and resized pixels against Pillow's, for each kind of file that people keep."""

import ctypes as c
import io
import struct as binary
import zlib

import numpy as np
import pytest
import torch
from library import Library, options, struct
from PIL import Image, ImageOps

PicturesOptions = struct(size=c.c_size_t, height=c.c_int64, width=c.c_int64, channels=c.c_int64)
Pictures = struct(count=c.c_int64, channels=c.c_int64, height=c.c_int64, width=c.c_int64)
ORIENTATION = 0x0112
SIZES = [(0, 0), (16, 16), (9, 20), (100, 70)]


@pytest.fixture
def neap(library_path):
    library = Library(library_path, b"cpu", torch.float32)
    yield library
    library.call("close", None, library.ctx)


def read(neap, path, size=(0, 0), channels=0):
    """All of a set as [count, height, width, channels], or the message of its refusal."""
    chosen = options(PicturesOptions, *size, channels)
    if path.suffix == ".npy":
        arguments = "open_pictures_with", c.POINTER(Pictures), neap.ctx, bytes(path)
    else:
        paths = c.byref(c.c_char_p(bytes(path)))
        arguments = "list_pictures_with", c.POINTER(Pictures), neap.ctx, paths, c.c_int64(1)
    pictures = neap.call(*arguments, chosen)
    if not pictures:
        return neap.call("message", c.c_char_p, neap.ctx).decode()
    count = c.c_int64(pictures.contents.count)
    batcher = c.c_void_p(neap.call("examples_with", c.c_void_p, neap.ctx, count, count, None))
    neap.call("next_batch", c.c_bool, batcher)
    batch = neap.get(neap.op("cast", neap.op("batch_pictures", batcher, pictures, c.c_int64(0)), 0))
    order = neap.call("batch_indices", c.POINTER(c.c_int64), batcher)[: count.value]
    return batch[np.argsort(order)].permute(0, 2, 3, 1).numpy()


def as_shown(picture, size, mode):
    picture = ImageOps.exif_transpose(picture)
    if picture.mode == "I;16":
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    picture = picture.convert("RGB").convert(mode)
    if size[0]:
        picture = ImageOps.fit(picture, size[::-1], Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(picture))


def noise(channels, height=37, width=53, dtype=np.uint8):
    high = np.iinfo(dtype).max + 1
    return np.random.default_rng(channels).integers(
        high, size=(height, width, channels), dtype=dtype
    )


def picture_of(mode):
    if mode in ("1", "P"):
        return picture_of("RGB").convert(mode)
    if mode == "I;16":
        return Image.fromarray(noise(1, dtype=np.uint16)[..., 0])
    return Image.frombytes(mode, (53, 37), noise(len(mode)).tobytes())


def saved(picture, kind, **settings):
    file = io.BytesIO()
    picture.save(file, kind, **settings)
    return file.getvalue()


def chunk(name, data):
    return binary.pack(">I", len(data)) + name + data + binary.pack(">I", zlib.crc32(name + data))


def png_of(pixels, interlaced=False, size=None):
    """In colour, of 8 or 16 bits, which Pillow reads and does not write."""
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    passes = [*passes, (1, 0, 2, 1)] if interlaced else [(0, 0, 1, 1)]
    big_endian = pixels.astype(pixels.dtype.newbyteorder(">"))
    rows = [b"\0" + row.tobytes() for y, x, dy, dx in passes for row in big_endian[y::dy, x::dx]]
    kind = 8 * pixels.itemsize, {3: 2, 4: 6}[pixels.shape[2]], 0, 0, interlaced
    header = chunk(b"IHDR", binary.pack(">II5B", *(size or pixels.shape[1::-1]), *kind))
    data = chunk(b"IDAT", zlib.compress(b"".join(rows)))
    return b"\x89PNG\r\n\x1a\n" + header + data + chunk(b"IEND", b"")


def exif_of(orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return exif


def with_late_exif(png, orientation):
    return png[:-12] + chunk(b"eXIf", exif_of(orientation).tobytes()[6:]) + png[-12:]


def claiming(jpeg, side):
    at = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:at] + binary.pack(">HH", side, side) + jpeg[at + 4 :]


COLOUR = picture_of("RGB")
JPEG, PNG = saved(COLOUR, "JPEG"), saved(COLOUR, "PNG")
FILES = {
    **{
        f"png_{m}": saved(picture_of(m), "PNG")
        for m in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
    },
    **{f"jpeg_{m}": saved(picture_of(m), "JPEG") for m in ("L", "RGB", "CMYK")},
    **{f"jpeg_turned_{n}": saved(COLOUR, "JPEG", exif=exif_of(n)) for n in range(10)},
    "jpeg_progressive": saved(COLOUR, "JPEG", progressive=True),
    "jpeg_full_chroma": saved(COLOUR, "JPEG", subsampling=0),
    "jpeg_with_stray_bytes": JPEG.replace(b"\xff\xda", b"\0\0\xff\xda", 1) + b"trailer",
    "png_4_bit_palette": saved(COLOUR.quantize(16), "PNG", bits=4),
    "png_clear_palette": saved(picture_of("P"), "PNG", transparency=bytes(range(0, 256, 2))),
    "png_16_bit_colour": png_of(noise(3, dtype=np.uint16)),
    "png_16_bit_alpha": png_of(noise(4, dtype=np.uint16)),
    "png_interlaced": png_of(noise(3), interlaced=True),
    "png_turned": saved(COLOUR, "PNG", exif=exif_of(6)),
    "png_turned_late": with_late_exif(PNG, 8),
    "png_one_pixel": png_of(noise(3, 1, 1)),
    "png_strip": png_of(noise(3, 2, 120)),
}


@pytest.mark.parametrize("name", FILES)
def test_pixels_are_pillows_to_within_rounding(neap, tmp_path, name):
    path = tmp_path / "misnamed.jpg"
    path.write_bytes(FILES[name])
    for size in SIZES:
        for channels, mode in ((1, "L"), (3, "RGB")):
            expected = as_shown(Image.open(path), size, mode)
            actual = read(neap, path, size, channels)[0]
            assert actual.shape == expected.shape
            assert np.abs(actual - expected).max() <= 1, (size, mode)
            assert np.abs(actual - expected).mean() < 0.3


def test_a_photograph_shrinks_as_in_pillow(neap, tmp_path):
    path = tmp_path / "large.jpg"
    COLOUR.resize((3000, 2000)).save(path, exif=exif_of(6))
    expected = as_shown(Image.open(path), (64, 64), "RGB")
    assert np.abs(read(neap, path)[0] - expected).max() <= 1


def test_grey_files_have_one_channel(neap, tmp_path):
    picture_of("L").convert("P").save(tmp_path / "a.png")
    picture_of("L").save(tmp_path / "b.jpg")
    assert read(neap, tmp_path).shape == (2, 37, 53, 1)
    COLOUR.save(tmp_path / "c.png")
    assert read(neap, tmp_path).shape == (3, 37, 53, 3)


DAMAGED = {
    "is empty": b"",
    "web page": b"<html>",
    "is cut off": PNG[: len(PNG) // 2],
    "cut off": JPEG[:-100],
    "is damaged": PNG[:200] + b"x" + PNG[201:],
    "libjpeg says": JPEG[:800] + b"\xff\xd9" + JPEG[802:],
    "claims to be 60000 by 60000": claiming(JPEG, 60000),
    "claims to be 1000000": png_of(noise(3), size=(1000000, 1000000)),
    "overflow": png_of(noise(3), size=(2000000000, 2000000000)),
    "for an interlaced": png_of(noise(3), interlaced=True, size=(10000, 10000)),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_damage_is_named(neap, tmp_path, cause):
    (tmp_path / "good.png").write_bytes(PNG)
    (tmp_path / "worse.png").write_bytes(DAMAGED[cause])
    message = read(neap, tmp_path)
    assert "worse.png: " in message
    assert cause in message


STACK = np.stack([noise(3), noise(3)[::-1]])
ARRAYS = {
    "channels_last": STACK,
    "channels_first": STACK.transpose(0, 3, 1, 2).copy(),
    "column_major": np.asfortranarray(STACK),
    "shares": STACK.astype(np.float32) / 255,
    "doubles": STACK.astype(np.float64),
    "longs": STACK.astype(np.int64),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_arrays_give_the_pixels_of_files(neap, tmp_path, name):
    np.save(tmp_path / "x.npy", ARRAYS[name])
    np.save(tmp_path / "y.npy", np.array([[1], [0]]))
    assert (read(neap, tmp_path / "x.npy") == STACK).all()
    expected = [as_shown(Image.fromarray(each), (9, 20), "L") for each in STACK]
    assert np.abs(read(neap, tmp_path / "x.npy", (9, 20), 1) - expected).max() <= 1
