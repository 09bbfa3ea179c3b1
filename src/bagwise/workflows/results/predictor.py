"""Scoring scans with a loaded model. It writes nothing, so any thread or machine can do it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from bagwise.data.inputs import VALUES_PER_BATCH, Bag
from bagwise.errors import BagwiseError, RefusedScanError, import_extra
from bagwise.io.features.bags import SliceMap
from bagwise.io.features.files import BagFile
from bagwise.io.features.layout import layout_of
from bagwise.io.identifiers import Identity
from bagwise.io.memory import within_memory
from bagwise.io.scan import Scan
from bagwise.models.base import BagClassifier
from bagwise.models.prediction import Prediction
from bagwise.models.user_classes import code_key
from bagwise.reports.results import ModelInfo, ScanResult
from bagwise.reports.views import view_files
from bagwise.utils.hashing import cache_key, content_key
from bagwise.workflows.inputs.data import ScansOrBags, identities_of, slice_maps_of, unread

if TYPE_CHECKING:
    from pydicom import Dataset

SUBFOLDERS = ("pictures", "dicom", "masks")

Scored = tuple[ScanResult, Prediction | None, dict[str, bytes]]
"""A scan's row, its prediction unless it was refused, and the contents of `ScanResult.files`."""


class Job(NamedTuple):
    """A scan or feature bag to score. `key` becomes that of its result."""

    key: str
    identity: Identity
    bag: Bag
    slices: SliceMap | None = None


class Predictor:
    """A fitted model, and what to make beside each prediction.

    Args:
        pictures: Whether to make the viewer's pictures.
        dicom: Whether to make DICOM objects for the PACS.
        segment: Whether to outline bleeds.

    Example:
        >>> result, prediction, files = Predictor(load_model("starter")).score(scan)
    """

    def __init__(
        self,
        model: BagClassifier,
        *,
        pictures: bool = True,
        dicom: bool = False,
        segment: bool = False,
    ) -> None:
        if dicom:
            import_extra("highdicom", extra="dicom")
        if segment:
            from bagwise.models.neural.bleeds.segmentation import check_can_segment

            check_can_segment(model)
        self.model, self.pictures, self.dicom = model, pictures, dicom
        self.model_key = content_key(model.state())
        self.model_key += code_key(type(model)) or ""
        self.info = replace(ModelInfo.of(model), segmented=segment)

    def key(self, scan: Scan) -> str:
        """The key that the scan's result will have. It changes with the scan and the model."""
        return self._job(Identity.of(scan), scan).key

    def jobs(self, bags: ScansOrBags) -> list[Job]:
        """What `batches` and `score_batch` take."""
        return list(map(self._job, identities_of(bags), unread(bags), slice_maps_of(bags)))

    def _job(self, identity: Identity, bag: Bag, slices: SliceMap | None = None) -> Job:
        content: object = [bag, slices]
        if isinstance(bag, Scan):
            content = [bag.fingerprint, bag.sources, bag.repairs, bag.notes]
        elif isinstance(bag, BagFile):
            content = [bag.fingerprint, slices]
        elif layout := layout_of(bag):
            content = [bag, slices, vars(layout)]
        key = cache_key(self.model_key, self.pictures, self.info.segmented, identity.id, content)
        return Job(key[:24], identity, bag, slices)

    def score(self, scan: Scan, *, replaces: "Sequence[Dataset]" = ()) -> Scored:
        """Score one scan. A scan that cannot be used gives a refusal, not an error.

        Args:
            replaces: The DICOM objects of an earlier result, as in `dicom_objects`.
        """
        result, prediction, files = self._score_scan(self.key(scan), scan, replaces)
        return replace(result, **vars(Identity.of(scan))), prediction, files

    def score_batch(self, jobs: Sequence[Job]) -> list[Scored]:
        """Score one of `batches`. The results lack the scans' identifiers."""
        if isinstance(scan := jobs[0].bag, Scan):
            return [self._score_scan(jobs[0].key, scan)]
        by_instance = self.model.explain_all(job.bag for job in jobs)
        predictions = map(Prediction.on_slices, by_instance, (job.slices for job in jobs))
        return list(map(self._scored_bag, jobs, predictions))

    def _scored_bag(self, job: Job, prediction: Prediction) -> Scored:
        result = ScanResult.of(job.identity.id, job.key, prediction, None)
        if not (self.pictures and prediction.tiles):
            return result, prediction, {}
        from bagwise.tasks.tiles import SlideTiles

        slide, scores = SlideTiles.of_features(prediction.tiles), prediction.scores
        overlays = slide.overlays(scores, None)
        files = view_files(f"pictures/{job.key}", None, slide, scores, overlays, result.top_slices)
        return replace(result, files=list(files)), prediction, files

    def _score_scan(self, key: str, scan: Scan, replaces: "Sequence[Dataset]" = ()) -> Scored:
        try:
            with within_memory():
                prediction = self.model.explain(scan)
        except RefusedScanError as error:
            return ScanResult.refusal(scan.id, key, str(error)), None, {}
        instances, scores = prediction.instances, prediction.scores
        assert instances is not None
        result, files = ScanResult.of(scan.id, key, prediction, scan), dict[str, bytes]()
        outlines = None
        if self.info.segmented:
            from bagwise.workflows.results.outlines import outlined

            result, outlines, files = outlined(self.model, scan, result, prediction)
        if self.pictures or self.dicom:
            overlays = instances.overlays(scores, prediction.heatmaps)
        if self.pictures:
            stem = f"pictures/{key}"
            masks = outlines.picture_labels > 0 if outlines else None
            files |= view_files(stem, scan, instances, scores, overlays, result.top_slices, masks)
        if self.dicom:
            from bagwise.workflows.results.pacs import pacs_files, segmentation_files

            try:
                files |= pacs_files(self.info, scan, result, prediction, overlays, replaces)
                if outlines:
                    files |= segmentation_files(self.info, scan, result, outlines.labels)
            except BagwiseError as error:
                lacking = (
                    "SEG object" if any(name.endswith(".dcm") for name in files) else "objects"
                )
                result = replace(result, note=f"{result.note} No DICOM {lacking}: {error}.".strip())
        result = replace(result, exported=self.dicom, files=list(files))
        return result, prediction.without_pictures(), files


def batches(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    """Each scan alone, and feature bags in as few batches as keep the memory small."""
    batch, values = [], 0
    for job in jobs:
        batch.append(job)
        values += VALUES_PER_BATCH if isinstance(job.bag, Scan) else job.bag.size
        if values >= VALUES_PER_BATCH or job is jobs[-1]:
            yield batch
            batch, values = [], 0
