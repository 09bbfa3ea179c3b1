"""Multiple-instance learning for medical imaging.

    >>> scans = bagwise.read_scans("export")
    >>> bagwise.load_model("starter").explain(scans[0]).probability
    >>> bagwise.make_model("auto", task="hemorrhage").fit(scans, labels).save("model.bagwise")

The model classes are in `bagwise.models`. Names are imported when first used, so that importing
bagwise does not import PyTorch.
"""

from typing import TYPE_CHECKING

from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.utils.lazy import lazy_names
from bagwise.version import __version__

if TYPE_CHECKING:
    from bagwise import models
    from bagwise.data.dataset import Dataset
    from bagwise.experiments import cross_validate
    from bagwise.io.features import read_bags
    from bagwise.io.slides.slide import read_slides
    from bagwise.models import Prediction, load_model, make_model
    from bagwise.models.neural.bleeds.segmentation import segment
    from bagwise.reports.plots import plot
    from bagwise.tasks.reading import read_scans
else:
    __getattr__, __dir__ = lazy_names(
        __name__,
        {
            "Dataset": "data.dataset",
            "Prediction": "models",
            "cross_validate": "experiments",
            "load_model": "models",
            "make_model": "models",
            "models": "models",
            "plot": "reports.plots",
            "read_bags": "io.features",
            "read_scans": "tasks.reading",
            "read_slides": "io.slides.slide",
            "segment": "models.neural.bleeds.segmentation",
        },
    )

__all__ = [
    "BagwiseError",
    "Dataset",
    "Prediction",
    "RefusedScanError",
    "__version__",
    "cross_validate",
    "load_model",
    "make_model",
    "models",
    "plot",
    "read_bags",
    "read_scans",
    "read_slides",
    "segment",
]
