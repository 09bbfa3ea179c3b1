"""The sizes past which input is refused, before the memory is spent."""

from bagwise.errors import RefusedScanError

SLICES = 10_000
PIXELS_PER_SLICE = 4096 * 4096
PIXELS_PER_SCAN = 2**31
DEFLATED_BYTES = 2**30
ZIP_BYTES = 10**12
ZIP_ENTRY_BYTES = 2**32
SHEET_ROWS = 10_000_000
SHEET_CELLS = 200_000_000
SHEET_BYTES = 2 * 10**9


def check_size(slices: int, rows: int, columns: int) -> None:
    if min(slices, rows, columns) < 1:
        raise RefusedScanError("It holds no pixels. Export it again.")
    for count, limit, what in (
        (slices, SLICES, "slices"),
        (rows * columns, PIXELS_PER_SLICE, "pixels a slice"),
        (slices * rows * columns, PIXELS_PER_SCAN, "pixels in all"),
    ):
        if count > limit:
            raise RefusedScanError(
                f"It has {count:,} {what}, and the limit is {limit:,}. Export a smaller series."
            )
