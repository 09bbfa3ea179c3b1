"""Reading scans for a task, which says what series of a study it needs."""

from collections.abc import Mapping

from bagwise.io.discovery import scans
from bagwise.tasks.hemorrhage.series import PLAIN_BRAIN
from bagwise.utils.files import PathLike


def read_scans(
    path: PathLike,
    *,
    task: str | None = None,
    image_window: str | tuple[float, float] | None = None,
    series: str | int | Mapping[str, str] | None = None,
) -> scans.Scans:
    """Find the scans in a folder, zip or file. Pixels are decoded when they are asked for.

    Args:
        task: The task whose series is chosen from a study of several. By default that is the
            plain brain series, as for `hemorrhage`. `ct` prefers no part of the body.
        image_window: The CT window, such as `"40/120"`, that pictures and already windowed
            volumes show.
        series: The number, UID, description or body part of the DICOM series to read, or a
            mapping to that from scan IDs, in which `"*"` stands for all other scans.

    Example:
        `read_scans("export")["study-000"].pixels()` is `(slices, rows, columns)` in HU.
    """
    preference = PLAIN_BRAIN
    if task is not None:
        # Tasks import OpenCV and pydantic, which take longer than reading most exports.
        from bagwise.tasks.registry import task_class

        preference = task_class(task).series_preference
    return scans.read_scans(path, image_window=image_window, series=series, preference=preference)
