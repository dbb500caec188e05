"""Picture files as cameras and editors save them, and the pixels that Pillow finds in them."""

import io
import re
import struct
import zlib

import numpy as np
from picture_writers import bmp, bmp_rows, bmp_runs, tiff
from PIL import Image, ImageOps

# Large enough for a GPU's decoder, and no multiple of a block.
WIDTH, HEIGHT = 333, 171


def scene(width=WIDTH, height=HEIGHT, seed=0):
    """Shading, grain, and sharp edges between saturated colours."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    colours = rng.integers(0, 2, (64, 3))[(x // 13 + 7 * (y // 11)) % 64]
    shading = 255 * (x / width)[..., None] * colours + 90 * (y / height)[..., None]
    return Image.fromarray(np.uint8((shading + rng.normal(0, 4, shading.shape)).clip(0, 255)))


def saved(picture, format="JPEG", **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def in_mode(mode):
    """With something in the black ink or the alpha channel."""
    picture = scene().convert(mode)
    if mode not in ("CMYK", "RGBA", "LA"):
        return picture
    return Image.merge(mode, [*picture.split()[:-1], scene(seed=1).getchannel(0)])


def exif(orientation, byte_order="<"):
    tags = Image.Exif()
    tags.endian = byte_order
    tags[0x0112] = orientation
    return tags.tobytes()


def resampled(jpeg, width, height, luma_sampling):
    """The same blocks in another arrangement, for the kinds that Pillow does not write."""
    at = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:at] + struct.pack(">HHBBB", height, width, 3, 1, luma_sampling) + jpeg[at + 7 :]


def as_ycck(cmyk):
    return re.sub(rb"(?s)(Adobe.{6})\x00", lambda found: found[1] + b"\x02", cmyk, count=1)


def without_huffman_tables(jpeg):
    return jpeg[: jpeg.index(b"\xff\xc4")] + jpeg[jpeg.index(b"\xff\xda") :]


def png_chunk(data):
    return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))


def interlaced_png(rgb):
    starts = [(0, 0), (0, 4), (4, 0), (0, 2), (2, 0), (0, 1), (1, 0)]
    steps = [(8, 8), (8, 8), (8, 4), (4, 4), (4, 2), (2, 2), (2, 1)]
    rows = b"".join(
        b"\0" + row.astype(rgb.dtype.newbyteorder(">")).tobytes()
        for (y, x), (down, across) in zip(starts, steps, strict=True)
        for row in rgb[y::down, x::across]
    )
    header = struct.pack(">IIBBBBB", rgb.shape[1], rgb.shape[0], 8 * rgb.itemsize, 2, 0, 0, 1)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(png_chunk, chunks))


def pillow_reads(file):
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if picture.mode.startswith("I;16"):
        return np.atleast_3d(picture).astype(np.uint16)
    picture = picture.convert("L" if picture.mode in ("1", "L", "LA") else "RGB")
    return np.atleast_3d(picture)


def _jpegs_and_pngs():
    photo = scene()
    jpeg, png = saved(photo), saved(photo, "PNG")
    half = saved(photo, subsampling="4:2:2")
    return {
        "420.jpg": jpeg,
        "422.jpg": half,
        "444.jpg": saved(photo, subsampling="4:4:4", quality=98),
        "440.jpg": resampled(half, HEIGHT, WIDTH, 0x12),
        "411.jpg": resampled(saved(scene(320, 320)), 640, 160, 0x41),
        "été 2026.JPEG": saved(photo, progressive=True),
        "own-tables.JPG": saved(photo, optimize=True, quality=30),
        "grey.jpg": saved(in_mode("L")),
        "grey-progressive.jpg": saved(in_mode("L"), progressive=True),
        "cmyk.jpg": saved(in_mode("CMYK")),
        "ycck.jpg": as_ycck(saved(in_mode("CMYK"))),
        "rgb.jpg": saved(photo, keep_rgb=True),
        "restart-rows.jpg": saved(photo, restart_marker_rows=1),
        "restart-blocks.jpg": saved(photo, restart_marker_blocks=5, subsampling="4:2:2"),
        "mjpeg.jpg": without_huffman_tables(half),
        "padded-before-end.jpg": jpeg[:-2] + bytes(500) + jpeg[-2:],
        "unknown-transform.jpg": jpeg[:2] + b"\xff\xee\0\x0eAdobe\0d\0\0\0\0\7" + jpeg[20:],
        "padded.jpg": jpeg + bytes(999),
        "profile.jpg": saved(photo, icc_profile=bytes(70000), comment=b"\xff\xd9"),
        "thumbnail.jpg": saved(photo, exif=exif(1) + saved(scene(40, 30))),
        "two-pictures.jpg": saved(photo, "MPO", save_all=True, append_images=[scene(seed=1)]),
        "big-endian-exif.jpg": saved(photo, exif=exif(6, ">")),
        **{f"turned-{turn}.jpg": saved(photo, exif=exif(turn)) for turn in range(2, 9)},
        **{
            f"{width}x{height}-{sampling.replace(':', '')}.jpg": saved(
                scene(width, height), subsampling=sampling
            )
            for width, height in [(1, 1), (17, 9), (129, 131), (130, 138), (642, 128)]
            for sampling in ["4:2:0", "4:2:2"]
        },
        "1080p.jpg": saved(scene(1920, 1080)),
        "line-scan.jpg": saved(scene(20000, 128)),
        "misnamed.jpg": png,
        "alpha.PNG": saved(in_mode("RGBA"), "PNG"),
        "palette.png": saved(in_mode("P"), "PNG", transparency=3),
        "palette-of-4.png": saved(photo.quantize(4), "PNG", bits=2),
        "grey-alpha.png": saved(in_mode("LA"), "PNG"),
        "bits.png": saved(in_mode("1"), "PNG"),
        "grey-16.png": saved(Image.fromarray(np.uint16(in_mode("L")) * 255), "PNG"),
        "interlaced.png": interlaced_png(np.asarray(photo)),
        "animated.png": saved(photo, "PNG", save_all=True, append_images=[scene(seed=1)]),
        "no-end-chunk.png": png[:-12],
        "turned.png": saved(photo, "PNG", exif=exif(5)),
        "exif-last.png": png[:-12] + png_chunk(b"eXIf" + exif(8)[6:]) + png[-12:],
    }


def _webps():
    photo = scene()
    return {
        "lossy.webp": saved(photo, "WEBP"),
        "lossless.WEBP": saved(photo, "WEBP", lossless=True, method=0),
        "alpha.webp": saved(in_mode("RGBA"), "WEBP"),
        "turned.webp": saved(photo, "WEBP", exif=exif(6)),
        "animated.webp": saved(photo, "WEBP", save_all=True, append_images=[scene(seed=1)]),
        "really-webp.jpg": saved(scene(17, 9), "WEBP"),
    }


def _bmps():
    bgr = np.asarray(scene())[..., ::-1]
    red, green, blue = np.uint16(scene()).transpose(2, 0, 1)
    rgb565 = red >> 3 << 11 | green >> 2 << 5 | blue >> 3
    indices = np.asarray(scene().quantize(16))
    palette = np.random.default_rng(1).bytes(64)
    size = (WIDTH, HEIGHT)
    return {
        **{f"{mode}.bmp": saved(in_mode(mode), "BMP") for mode in ("1", "L", "P", "RGB", "RGBA")},
        "top-down.bmp": bmp(bmp_rows(bgr[::-1]), WIDTH, -HEIGHT, 24),
        "two-more-bytes.bmp": bmp(bmp_rows(bgr) + bytes(2), *size, 24),
        "os2.bmp": bmp(bmp_rows(bgr), *size, 24, header_bytes=12),
        "555.bmp": bmp(bmp_rows(rgb565 >> 1), *size, 16),
        "565.bmp": bmp(bmp_rows(rgb565), *size, 16, 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F)),
        "masks.bmp": bmp(
            bmp_rows(np.asarray(in_mode("RGBA"))),
            *size,
            32,
            3,
            struct.pack("<4I", 0xFF, 0xFF00, 0xFF0000, 0xFF000000),
            header_bytes=124,
        ),
        "runs-8.bmp": bmp(bmp_runs(indices, 8), *size, 8, 1, palette + bytes(960)),
        "runs-4.bmp": bmp(bmp_runs(indices, 4), *size, 4, 2, palette),
    }


def _tiffs():
    photo = scene()
    deep = np.uint16(in_mode("L")) * 251
    modes = ("1", "L", "LA", "P", "RGB", "RGBA")
    compressions = ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg")
    return {
        **{f"{mode}.tif": saved(in_mode(mode), "TIFF") for mode in modes},
        **{f"{each}.TIFF": saved(photo, "TIFF", compression=each) for each in compressions},
        "fax.tif": saved(in_mode("1"), "TIFF", compression="group4"),
        "big.tif": saved(photo, "TIFF", big_tiff=True),
        "pages.tif": saved(photo, "TIFF", save_all=True, append_images=[scene(seed=1)]),
        "grey-16.tif": saved(Image.fromarray(deep), "TIFF"),
        "predictor-16.tif": saved(
            Image.fromarray(deep), "TIFF", compression="tiff_lzw", tiffinfo={317: 2}
        ),
        "big-endian-16.tif": tiff(deep, ">"),
        "tiles.tif": tiff(np.asarray(photo), tile=(64, 32), deflate=True),
        "planes.tif": tiff(np.asarray(photo), planar=True),
        "white-is-zero.tif": tiff(np.asarray(in_mode("L")), tags={262: 0}),
        "private-tag.tif": tiff(np.asarray(photo), tags={65000: 1}),
        **{
            f"turned-{turn}-{mode}.tif": saved(in_mode(mode), "TIFF", tiffinfo={274: turn})
            for turn, mode in [(3, "RGB"), (6, "RGB"), (2, "P"), (4, "P"), (5, "P"), (8, "P")]
        },
    }


FILES = _jpegs_and_pngs() | _webps() | _bmps() | _tiffs()
