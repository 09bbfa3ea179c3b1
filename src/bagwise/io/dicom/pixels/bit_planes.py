"""Shortening a reversible JPEG 2000 stream by the lowest bit planes of its finest detail.

In a CT slice those planes hold noise, and take most of the decoder's time. OpenJPEG cannot be told
to skip them, so the packet headers (ITU-T T.800, B.10) are rewritten to promise fewer coding
passes. The result is a valid stream, and its edges are as sharp as the original's.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product

_SOC, _SIZ, _COD, _QCD, _COM, _SOT, _SOD, _EOC = (
    b"\xff" + bytes([code]) for code in (0x4F, 0x51, 0x52, 0x5C, 0x64, 0x90, 0x93, 0xD9)
)
_LAYERS_FIRST = 0
# Table B.4. Each field adds its value to the count, and one of all ones leads on to the next.
_PASS_FIELDS = (1, 1, 2, 5, 7)
_MOST_PLANES = 38
_MOST_CONTRIBUTIONS = 20_000

Dropped = Sequence[tuple[int, int]]


class _UnusualStreamError(Exception):
    pass


def without_lowest_planes(stream: bytes, dropped: Dropped) -> bytes:
    """The shorter stream, or the same if it is damaged or has options such as tiles or precincts.

    Args:
        dropped: For each level from the finest on, how many planes to drop from its horizontal and
            vertical bands, and how many from its diagonal band.
    """
    try:
        return _shortened(stream, dropped)
    except (_UnusualStreamError, LookupError, ValueError, struct.error):
        return stream


def _require(condition: object) -> None:
    if not condition:
        raise _UnusualStreamError


def _shortened(stream: bytes, dropped: Dropped) -> bytes:
    _require(stream.startswith(_SOC))
    segments, place = {}, len(_SOC)
    while (marker := stream[place : place + 2]) != _SOD:
        _require(marker in (_SIZ, _COD, _QCD, _COM, _SOT) and _SOT not in segments)
        end = place + 2 + struct.unpack_from(">H", stream, place + 2)[0]
        segments[marker], start_of_tile, place = stream[place + 4 : end], place, end
    _require(_SOT in segments)
    reader = _Reader(stream, place + len(_SOD))
    body = b"".join(_packet(reader, *packet) for packet in _packets(segments, dropped))
    _require(stream[reader.place :] == _EOC)
    # A tile part of length 0 lasts until the end.
    tile_header = _SOT + struct.pack(">HHIBB", 10, 0, 0, 0, 1) + _SOD
    return stream[:start_of_tile] + tile_header + body + _EOC


class _Reader:
    """The bits of packet headers. After a byte of all ones, the next has only seven."""

    def __init__(self, stream: bytes, place: int) -> None:
        self.stream, self.place, self._waiting = stream, place, ""
        self.copy: list[str] = []

    def bits(self, count: int) -> int:
        while len(self._waiting) < count:
            is_stuffed = self.copy and self.stream[self.place - 1] == 0xFF
            self._waiting += f"{self.stream[self.place]:08b}"[1 if is_stuffed else 0 :]
            self.place += 1
        self.copy.append(self._waiting[:count])
        self._waiting = self._waiting[count:]
        return int(self.copy[-1], 2)

    def end_header(self) -> bytes:
        """`copy` as a header of its own."""
        bits, header, start = "".join(self.copy), bytearray(), 0
        while (is_stuffed := header.endswith(b"\xff")) or start < len(bits):
            header.append(int(bits[start : start + 8 - is_stuffed].ljust(8 - is_stuffed, "0"), 2))
            start += 8 - is_stuffed
        self.place += self.stream[self.place - 1] == 0xFF
        self.copy, self._waiting = [], ""
        return bytes(header)

    def take(self, size: int) -> bytes:
        self.place += size
        return self.stream[self.place - size : self.place]


class _TagTree:
    """A quadtree of minima over a band's code blocks (B.10.2)."""

    def __init__(self, side: int) -> None:
        self._depth = (side - 1).bit_length()
        self._at_least = defaultdict[tuple[int, int, int], int](int)
        self._known: set[tuple[int, int, int]] = set()

    def value(self, reader: _Reader, row: int, column: int, limit: int) -> int:
        """The block's value, or `limit` if it is no lower."""
        value = 0
        for level in range(self._depth, -1, -1):
            node = level, row >> level, column >> level
            value = max(value, self._at_least[node])
            while value < limit and node not in self._known:
                if reader.bits(1):
                    self._known.add(node)
                else:
                    value += 1
            self._at_least[node] = value
        return value


@dataclass
class _Block:
    wanted_passes: int
    length_bits: int = 3


@dataclass
class _Band:
    rows: int
    columns: int
    wanted_planes: int
    blocks: dict[tuple[int, int], _Block] = field(default_factory=dict)

    def __post_init__(self) -> None:
        side = max(self.rows, self.columns)
        self.first_layers, self.empty_planes = _TagTree(side), _TagTree(side)


def _packets(segments: dict[bytes, bytes], dropped: Dropped) -> Iterator[tuple[int, list[_Band]]]:
    """Each packet's layer and bands, in the stream's order."""
    profile, columns, rows, left, top, *tiling, components = struct.unpack_from(
        ">H8IH", segments[_SIZ]
    )
    style, order, layers, _, levels, *block, block_style, reversible = struct.unpack(
        ">BBH6B", segments[_COD]
    )
    quantisation, *exponents = segments[_QCD]
    _require(components == reversible == 1 and segments[_SIZ][-2:] == b"\1\1")
    _require(not (profile >> 14 or left or top or style or block_style or quantisation & 31))
    _require(tiling[0] >= columns and tiling[1] >= rows and min(rows, columns) >> levels)

    def blocks(side: int, level: int, is_high: int, exponent: int) -> int:
        coefficients = -(((is_high << level >> 1) - side) >> level)
        return -(-coefficients >> (exponent + 2))

    resolutions, number = [], 0
    for resolution in range(levels + 1):
        level, bands = levels - max(0, resolution - 1), []
        drop = dropped[level - 1] if resolution and level <= len(dropped) else (0, 0)
        for across, down in ((1, 0), (0, 1), (1, 1)) if resolution else ((0, 0),):
            planes = (quantisation >> 5) + (exponents[number] >> 3) - 1
            shape = blocks(rows, level, down, block[1]), blocks(columns, level, across, block[0])
            _require(4 * layers * shape[0] * shape[1] <= _MOST_CONTRIBUTIONS)
            bands.append(_Band(*shape, planes - drop[across * down]))
            number += 1
        resolutions.append(bands)
    if order == _LAYERS_FIRST:
        return product(range(layers), resolutions)
    return ((layer, bands) for bands in resolutions for layer in range(layers))


def _packet(reader: _Reader, layer: int, bands: list[_Band]) -> bytes:
    parts = []
    if reader.bits(1):
        for band in bands:
            for place in product(range(band.rows), range(band.columns)):
                parts.append(_contribution(reader, layer, band, place))
    header = reader.end_header()
    return header + b"".join(reader.take(size)[: size if kept else 0] for size, kept in parts)


def _contribution(
    reader: _Reader, layer: int, band: _Band, place: tuple[int, int]
) -> tuple[int, bool]:
    """How many bytes a packet has for one block, and whether they stay. It edits `reader.copy`."""
    start = len(reader.copy)
    if place not in band.blocks:
        if band.first_layers.value(reader, *place, limit=layer + 1) > layer:
            return 0, False
        planes = band.wanted_planes - band.empty_planes.value(reader, *place, _MOST_PLANES)
        band.blocks[place] = _Block(wanted_passes=max(1, 3 * planes - 2))
    elif not reader.bits(1):
        return 0, False

    block, start_of_passes, passes = band.blocks[place], len(reader.copy), 1
    for width in _PASS_FIELDS:
        passes += (value := reader.bits(width))
        if value < 2**width - 1:
            break
    end_of_passes = len(reader.copy)
    while reader.bits(1):
        block.length_bits += 1
    _require(block.length_bits <= 32)
    size = reader.bits(block.length_bits + passes.bit_length() - 1)

    kept = min(passes, block.wanted_passes)
    block.wanted_passes -= kept
    if not kept:
        reader.copy[start:] = "0"
    elif kept < passes:
        # Fewer passes have a shorter field for their size, unless further ones lengthen it again.
        lengthening = "1" * (passes.bit_length() - kept.bit_length())
        reader.copy[start_of_passes:end_of_passes] = [_passes_code(kept), lengthening]
    return size, kept > 0


def _passes_code(passes: int) -> str:
    code, rest = "", passes - 1
    for width in _PASS_FIELDS:
        value = min(rest, 2**width - 1)
        code, rest = code + f"{value:0{width}b}", rest - value
        if value < 2**width - 1:
            break
    return code
