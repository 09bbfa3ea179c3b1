"""The `ct` task: a scan is a bag of windowed slices."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import cv2
import numpy as np
from pydantic import BeforeValidator, Field

from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.scan import Scan, Volume
from bagwise.io.window import Window
from bagwise.tasks.base import Instances, Task

PAPER_WINDOWS = (Window(40, 80), Window(80, 200), Window(40, 380))
_LUNG_HU, _LEAST_LUNG_SHARE = (-950, -500), 0.15


def _windows(value: Any) -> tuple[Window, ...]:
    """Read `"40/80,80/200"`, a list of windows in either form, or one `(level, width)` pair."""
    items = value.replace("+", ",").split(",") if isinstance(value, str) else value
    if not isinstance(items, list | tuple):
        raise BagwiseError("Write windows as LEVEL/WIDTH, such as 40/80+80/200")
    if items and all(isinstance(item, int | float) for item in items):
        items = [items]
    return tuple(Window.parse(item) for item in items)


Windows = Annotated[tuple[Window, ...], BeforeValidator(_windows)]
Millimetres = Annotated[float, Field(gt=0, le=2000)]


class Slices(Task):
    """Slices of any CT, with no assumption about what they show.

    Attributes:
        image_size: The side of an instance, in pixels.
        windows: One channel each. Unset, they are the window that the training pictures show, or
            else `default_windows`, or `chest_windows` if the first training scan shows lungs.
            Empty for pictures of an unknown window, used as stored.
        field_of_view: The side of an instance in millimetres, so that anatomy has one size
            whatever the scanner. Unset, it is the training scans' median. Sources that give no
            pixel spacing are used whole.
        slice_thickness: Slices much closer together than this are averaged into slabs.
        image_window: The window that the training pictures showed, assumed for new pictures.
    """

    name: ClassVar[str] = "ct"
    instance_kind: ClassVar[Literal["image"]] = "image"
    augmentation: ClassVar[frozenset[str]] = frozenset({"affine", "intensity"})
    default_settings: ClassVar = {"image_size": 256}
    default_encoder: ClassVar[str] = "paper"
    preview_settings: ClassVar = {"image_size": 128}
    chest_windows: ClassVar[tuple[Window, ...]] = (
        Window(40, 380),
        Window(-600, 1500),
        Window(400, 1800),
    )

    image_size: Annotated[int, Field(ge=16, le=2048)] = 512
    windows: Windows | None = None
    default_windows: Windows = Field(PAPER_WINDOWS, exclude=True)
    field_of_view: Millimetres | None = None
    slice_thickness: Millimetres = 5.0
    image_window: Window | None = None

    def fit(self, scans: Sequence[Scan]) -> Self:
        shown = sorted({scan.image_window for scan in scans if scan.image_window})
        windows, field = self.windows, self.field_of_view
        sized = [scan for scan in scans if scan.spacing]
        needs_look = field is None or (windows is None and self.chest_windows)
        first = _first_readable(sized) if needs_look else None
        if windows is None:
            is_chest = first and self.chest_windows and not shown and _shows_lungs(first[1])
            windows = self.chest_windows if is_chest else self._windows_for(scans, shown)
        if field is None and first:
            field = _field_of_view(scans, matrix=max(first[1].pixels.shape[1:]))
        image_window = shown[0] if shown else self.image_window
        settled = {"windows": windows, "field_of_view": field, "image_window": image_window}
        return self.model_copy(update=settled)

    def assumed_window(self) -> str | None:
        return str(self.image_window) if self.image_window else None

    def readable_settings(self) -> dict[str, Any]:
        windows = " + ".join(map(str, self.windows or ())) or None
        shown = {"windows": windows, "image_window": self.assumed_window()}
        return super().readable_settings() | shown

    def _windows_for(self, scans: Sequence[Scan], shown: Sequence[Window]) -> tuple[Window, ...]:
        if shown:
            return (shown[0],)
        if any(scan.oriented for scan in scans) or not (first := _first_readable(scans)):
            return self.default_windows
        return self.default_windows if first[1].in_hu else ()

    def transform(self, scan: Scan) -> Instances:
        return self._without_blank_slabs(scan, scan.read())

    def _without_blank_slabs(self, scan: Scan, volume: Volume) -> Instances:
        instances = self._slabs(scan, volume, slice(None))
        return dataclasses.replace(instances, relevant=_without_blank_ends(instances.data))

    def _slabs(
        self, scan: Scan, volume: Volume, region: slice, anchor: int | None = None
    ) -> Instances:
        """All slices as instances. Those in `region` are relevant, and depend on no others.

        Args:
            anchor: The slice from which the region's slabs are counted off, both up and down.
                By default that is its first.
        """
        windows = self._usable_windows(volume)
        count = len(volume.pixels)

        def slabs_of(start: int, stop: int, step: int = 1) -> np.ndarray:
            positions = scan.positions and scan.positions[start:stop][::step]
            spans = slab_spans(positions, stop - start, self.slice_thickness)
            return start + spans if step > 0 else stop - spans[::-1, ::-1]

        first, end, _ = region.indices(count)
        anchor = first if anchor is None else anchor
        below, above = slabs_of(0, first), slabs_of(end, count)
        within = np.concatenate([slabs_of(first, anchor, -1), slabs_of(anchor, end)])
        spans = np.concatenate([below, within, above])
        repairs = list(volume.repairs)
        if len(spans) < len(volume.pixels):
            repairs.append(
                f"{len(volume.pixels)} thin slices averaged into {len(spans)} slabs of about "
                f"{self.slice_thickness:g} mm"
            )
        viewport = self._viewport(scan, dataclasses.replace(volume, pixels=volume.pixels[region]))
        size = self.image_size
        data = np.empty((len(spans), size, size, len(windows)), dtype=np.uint8)
        for instance, (start, stop) in zip(data, spans, strict=True):
            slab = volume.pixels[start:stop]
            image = slab[0] if len(slab) == 1 else mean_slice(list(slab))
            instance[:] = viewport.apply([apply_window(image, window) for window in windows], size)
        return Instances(
            data=data.transpose(0, 3, 1, 2),
            spans=spans,
            pictures=data[..., 0],
            repairs=tuple(repairs),
            slice_shape=volume.pixels.shape[1:],
            box=(*viewport.corner.tolist(), *viewport.extent.tolist()),
            relevant=slice(len(below), len(below) + len(within)),
        )

    def _usable_windows(self, volume: Volume) -> tuple[Window, ...]:
        windows = self.default_windows if self.windows is None else self.windows
        if not windows:
            if volume.in_hu and volume.window is None:
                raise RefusedScanError(
                    "The model was trained on pictures of an unknown CT window, so it cannot read "
                    "Hounsfield units. Train it again with --image-window."
                )
            return (volume.window or stored_range(volume.pixels),)
        wanted = ", ".join(map(str, windows))
        if not volume.in_hu:
            raise RefusedScanError(
                f"Its values are not Hounsfield units, and the model needs the windows {wanted}. "
                "If it shows a CT window, name that with --image-window."
            )
        if volume.window and not all(volume.window.covers(window) for window in windows):
            raise RefusedScanError(
                f"It shows only the window {volume.window}, which cannot give the model's {wanted}."
            )
        return windows

    def _viewport(self, scan: Scan, volume: Volume) -> "Viewport":
        shape = np.array(volume.pixels.shape[1:])
        spacing = np.array(scan.spacing or (1.0, 1.0))
        known = scan.spacing and self.field_of_view
        side = self.field_of_view if known else (shape * spacing).max()
        extent = np.maximum(1, np.rint(side / spacing)).astype(int)
        if extent.max() > 8 * shape.max():
            raise RefusedScanError(
                f"It is {(shape * spacing).max():.3g} mm across, far from the model's {side:g} mm. "
                "Check its pixel spacing."
            )
        spare = shape - extent
        corner = spare // 2
        if (spare > 0).any():
            wanted = np.rint(self._centre(volume) - extent / 2).astype(int)
            corner = np.where(spare > 0, np.clip(wanted, 0, np.maximum(spare, 0)), corner)
        return Viewport(corner, extent)

    def _centre(self, volume: Volume) -> np.ndarray:
        """The pixel to keep in the middle when the source is wider than the field of view."""
        return np.array(volume.pixels.shape[1:]) / 2


def mean_slice(images: Sequence[np.ndarray]) -> np.ndarray:
    """As float32, summed in order."""
    total = images[0].astype(np.float32)
    for image in images[1:]:
        total += image
    return total / np.float32(len(images)) if len(images) > 1 else total


def apply_window(image: np.ndarray, window: Window) -> np.ndarray:
    """One slice through a window, as uint8."""
    gain = 255 / window.width
    return cv2.addWeighted(image, gain, image, 0, -window.low * gain, dtype=cv2.CV_8U)


class Viewport:
    """A rectangle of a slice, in its pixels, which may reach past the edges into black."""

    def __init__(self, corner: np.ndarray, extent: np.ndarray) -> None:
        self.corner, self.extent = corner, extent

    def apply(self, channels: Sequence[np.ndarray], size: int) -> np.ndarray:
        """`(size, size, channels)`"""
        image = cv2.merge(list(channels))
        end = self.corner + self.extent
        (top, left), (bottom, right) = np.maximum(-self.corner, 0), end - image.shape[:2]
        image = image[max(self.corner[0], 0) : end[0], max(self.corner[1], 0) : end[1]]
        if max(top, left, bottom, right) > 0:
            top, bottom, left, right = (int(max(side, 0)) for side in (top, bottom, left, right))
            image = cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_CONSTANT)
        if image.shape[:2] != (size, size):
            # Averaging over areas is slow, and is needed against aliasing only when shrinking much.
            how = cv2.INTER_AREA if self.extent.max() > 1.5 * size else cv2.INTER_LINEAR
            image = cv2.resize(image, (size, size), interpolation=how)
        return image.reshape(size, size, -1)


def slab_spans(positions: Sequence[float] | None, slices: int, thickness: float) -> np.ndarray:
    """`(slabs, 2)` runs of slices, each as near to `thickness` as whole slices come."""
    gaps = np.abs(np.diff(positions or ()))
    # One short gap, as where two ranges of a scan meet, does not make its slices thin.
    if positions is None or np.sum(gaps < 0.7 * thickness) <= slices // 10:
        return np.arange(slices)[:, None] + [0, 1]
    widths = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])
    starts = [0]
    for index in range(1, slices):
        start = starts[-1]
        with_it = abs(positions[index] - positions[start]) + (widths[start] + widths[index]) / 2
        if with_it - widths[index] / 2 > thickness or with_it > 1.3 * thickness:
            starts.append(index)
    return np.column_stack([starts, [*starts[1:], slices]])


def _without_blank_ends(data: np.ndarray) -> slice:
    def shows_something(index: int) -> bool:
        return bool(data[index].any())

    first = next(filter(shows_something, range(len(data))), 0)
    return slice(first, 1 + next(filter(shows_something, reversed(range(len(data)))), len(data)))


def stored_range(pixels: np.ndarray) -> Window:
    low, high = float(pixels.min()), float(pixels.max())
    if low >= 0 and 1 < high <= 255:
        low, high = 0, 255
    return Window((low + high) / 2, (high - low) or 1)


def _first_readable(scans: Sequence[Scan]) -> tuple[Scan, Volume] | None:
    for scan in scans:
        try:
            return scan, scan.read()
        except RefusedScanError:
            continue
    return None


def _shows_lungs(volume: Volume) -> bool:
    """Whether much of what the body encloses is lung, which windows for the head show as black."""
    from scipy.ndimage import binary_erosion, binary_fill_holes

    body = lung = 0
    for image in volume.pixels[:: max(1, len(volume.pixels) // 8), ::2, ::2]:
        within = binary_fill_holes(image >= _LUNG_HU[1])
        body += within.sum()
        lung += (within & binary_erosion((image > _LUNG_HU[0]) & (image < _LUNG_HU[1]))).sum()
    return volume.in_hu and lung > _LEAST_LUNG_SHARE * body


def _field_of_view(scans: Sequence[Scan], matrix: int) -> float:
    """Rounded up, so that the folds of one cohort agree on it and share their cache."""
    spacing = np.median([max(scan.spacing) for scan in scans if scan.spacing])
    return float(10 * np.ceil(matrix * spacing / 10 - 0.01))
