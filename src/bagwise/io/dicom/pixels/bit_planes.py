"""Shortening a reversible JPEG 2000 stream by the lowest bit planes of its finest detail.

In a CT slice those planes hold noise, and take most of the decoder's time. OpenJPEG cannot be told
to skip them, so the packet headers (ITU-T T.800, B.10) are rewritten to promise fewer coding
passes. The result is a valid stream, and its edges are as sharp as the original's.
"""

import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product

_SOC, _SIZ, _COD, _QCD, _COM, _SOT, _SOD, _EOC = (
    b"\xff" + bytes([code]) for code in (0x4F, 0x51, 0x52, 0x5C, 0x64, 0x90, 0x93, 0xD9)
)
_LAYERS_FIRST = 0
# Table B.4. Each field adds its value to the count, and one of all ones leads on to the next.
_PASS_FIELDS = (1, 1, 2, 5, 7)
_MOST_PLANES = 38
_MOST_CONTRIBUTIONS = 20_000
_MOST_BYTES_PER_BLOCK = 16
_RUNS = re.compile(rb"[^\xff]*\xff|[^\xff]+")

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
    place, body = place + len(_SOD), bytearray()
    for layer, bands in _packets(segments, dropped):
        packet, place = _packet(stream, place, layer, bands)
        body += packet
    _require(stream[place:] == _EOC)
    # A tile part of length 0 lasts until the end.
    tile_header = _SOT + struct.pack(">HHIBB", 10, 0, 0, 0, 1) + _SOD
    return stream[:start_of_tile] + tile_header + body + _EOC


class _Header:
    """A packet's header as a string of bits. After a byte of all ones, the next has only seven."""

    def __init__(self, stream: bytes, start: int, blocks: int) -> None:
        self._bytes = stream[start : start + 1 + _MOST_BYTES_PER_BLOCK * blocks]
        first, *others = (
            f"{int.from_bytes(run):0{8 * len(run)}b}" for run in _RUNS.findall(self._bytes)
        )
        self._bits = first + "".join(run[1:] for run in others)
        self.place = 0
        self.edits: list[tuple[int, int, str]] = []

    def number(self, width: int) -> int:
        self.place += width
        return int(self._bits[self.place - width : self.place], 2)

    def count_until(self, bit: str, most: int) -> int:
        """How many bits come before the next `bit`, which is read too if they are under `most`."""
        found = self._bits.find(bit, self.place, self.place + most)
        count = most if found < 0 else found - self.place
        self.place += count + (found >= 0)
        return count

    def size(self) -> int:
        """Of the part that was read, in bytes."""
        size = -(-self.place // 8)
        while 8 * size - self._bytes.count(b"\xff", 0, size - 1) < self.place:
            size += 1
        return size + (self._bytes[size - 1] == 0xFF)

    def edited(self) -> bytes:
        if not self.edits:
            return self._bytes[: self.size()]
        bits, packed = self._bits[: self.place], b""
        for start, end, replacement in reversed(self.edits):
            bits = bits[:start] + replacement + bits[end:]
        while bits:
            size = -(-len(bits) // 8)
            run = _RUNS.findall(int(bits.ljust(8 * size, "0"), 2).to_bytes(size))[0]
            packed += run
            bits = "0" + bits[8 * len(run) :] if run.endswith(b"\xff") else ""
        return packed


class _TagTree:
    """A quadtree of minima over a band's code blocks (B.10.2)."""

    def __init__(self, side: int) -> None:
        self._levels = range((side - 1).bit_length(), -1, -1)
        self._nodes: dict[tuple[int, int, int], tuple[int, bool]] = {}

    def value(self, header: _Header, row: int, column: int, limit: int) -> int:
        """The block's value, or `limit` if it is no lower."""
        value = 0
        for level in self._levels:
            node = level, row >> level, column >> level
            at_least, is_known = self._nodes.get(node, (0, False))
            value = max(value, at_least)
            if not is_known:
                value += header.count_until("1", limit - value)
                self._nodes[node] = value, value < limit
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


def _packet(stream: bytes, start: int, layer: int, bands: list[_Band]) -> tuple[bytes, int]:
    """The shortened packet, and where the next one starts."""
    places = [(band, at) for band in bands for at in product(range(band.rows), range(band.columns))]
    header = _Header(stream, start, len(places))
    sizes = [_contribution(header, layer, *place) for place in places] if header.number(1) else []
    parts, start = [header.edited()], start + header.size()
    for size, is_kept in sizes:
        parts.append(stream[start : start + size * is_kept])
        start += size
    return b"".join(parts), start


def _contribution(
    header: _Header, layer: int, band: _Band, place: tuple[int, int]
) -> tuple[int, bool]:
    """How many bytes a packet has for one block, and whether they stay. It edits the header."""
    start = header.place
    if place not in band.blocks:
        if band.first_layers.value(header, *place, limit=layer + 1) > layer:
            return 0, False
        planes = band.wanted_planes - band.empty_planes.value(header, *place, _MOST_PLANES)
        band.blocks[place] = _Block(wanted_passes=max(1, 3 * planes - 2))
    elif not header.number(1):
        return 0, False

    block, start_of_passes, passes = band.blocks[place], header.place, 1
    for width in _PASS_FIELDS:
        passes += (value := header.number(width))
        if value < 2**width - 1:
            break
    end_of_passes = header.place
    block.length_bits += header.count_until("0", _MOST_PLANES)
    size = header.number(block.length_bits + passes.bit_length() - 1)

    kept = min(passes, block.wanted_passes)
    block.wanted_passes -= kept
    if not kept:
        header.edits.append((start, header.place, "0"))
    elif kept < passes:
        # Fewer passes have a shorter field for their size, unless further ones lengthen it again.
        lengthening = "1" * (passes.bit_length() - kept.bit_length())
        header.edits.append((start_of_passes, end_of_passes, _passes_code(kept) + lengthening))
    return size, kept > 0


@cache
def _passes_code(passes: int) -> str:
    code, rest = "", passes - 1
    for width in _PASS_FIELDS:
        value = min(rest, 2**width - 1)
        code, rest = code + f"{value:0{width}b}", rest - value
        if value < 2**width - 1:
            break
    return code
