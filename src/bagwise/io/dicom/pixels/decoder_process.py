"""The helper process of `decoders`: compressed frames on stdin, their values on stdout."""

import faulthandler
import json
import os
import signal
import sys
from typing import Any

import imagecodecs
import numpy as np

_SECONDS_PER_FRAME = 60


def decode(codec: str, data: bytes, rows: int, columns: int, dtype: str) -> np.ndarray:
    # A buffer of the size that the header promises stops a stream that claims to be huge.
    out: Any = bytearray(rows * columns * np.dtype(dtype).itemsize)
    if codec == "rle":
        try:
            return np.frombuffer(imagecodecs.dicomrle_decode(data, dtype, out=out), dtype)
        except (imagecodecs.DicomrleError, ValueError):
            data = data[: _end_of_rle(data, rows * columns)]
            return np.frombuffer(imagecodecs.dicomrle_decode(data, dtype, out=out), dtype)
    if codec == "jpeg":
        image = _decode_jpeg(data, out)
    else:
        image = getattr(imagecodecs, f"{codec}_decode")(data, out=out)
    if image.shape != (rows, columns):
        raise ValueError("The stream and the header disagree about the size.")
    return image


def _end_of_rle(data: bytes, pixels: int) -> int:
    """Where the last segment has given one byte per pixel. RLE has no end marker."""
    header = np.frombuffer(data, "<u4", count=16)
    end = int(header[header[0]])
    while pixels > 0:
        if (control := data[end]) < 128:
            pixels, end = pixels - control - 1, end + control + 2
        elif control > 128:
            pixels, end = pixels - (257 - control), end + 2
        else:
            end += 1
    return end


def _decode_jpeg(data: bytes, out: Any) -> np.ndarray:
    try:
        image = imagecodecs.jpeg8_decode(data, out=out)
    except imagecodecs.Jpeg8Error:
        return imagecodecs.ljpeg_decode(data, out=out)
    # Where a stream runs out before its end marker, libjpeg fills the rest with mid-grey. Real
    # pixels of that value are told from the filling in that more data would not change them.
    last = int(image[-1, -1])
    if last >= 128 and last.bit_count() == 1 and (image[-1] == last).all():
        longer = data[: data.rindex(b"\xff\xd9")] + b"\x55\xaa" * image.size + b"\xff\xd9"
        if not np.array_equal(image, imagecodecs.jpeg8_decode(longer)):
            raise EOFError
    return image


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a decoder prints must not get among the replies.
    while line := requests.readline():
        size, codec, rows, columns, dtype = json.loads(line)
        data = requests.read(size)
        faulthandler.dump_traceback_later(_SECONDS_PER_FRAME, exit=True)
        try:
            image = decode(codec, data, rows, columns, dtype)
        except Exception:
            image = np.empty(0)
        faulthandler.cancel_dump_traceback_later()
        replies.write(json.dumps([image.dtype.str, image.nbytes]).encode() + b"\n")
        replies.write(image.tobytes())
        replies.flush()


if __name__ == "__main__":
    serve()
