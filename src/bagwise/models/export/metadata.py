"""What an exported file says about its input and its answers. It names no training scan."""

import json

from bagwise.models.base import BagClassifier


def metadata(model: BagClassifier) -> dict[str, str]:
    """Each value is JSON."""
    task, encoder = model.task_, model.label_encoder_
    thresholds = model.calibrator_.thresholds.tolist()
    of_images = len(model.instance_shape_) > 1
    values = {
        "model": model.name,
        "intended_use": "Research only. This is not a medical device.",
        "preprocessing": {
            "task": task and task.name,
            "settings": task.model_dump(mode="json") if task else {},
            "instance_shape": model.instance_shape_,
            "dtype": "uint8" if of_images else "float32",
            "feature_names": model.feature_names_,
        },
        "labels": encoder.state() | {"negative": encoder.negative},
        "threshold": thresholds[0] if encoder.has_threshold else None,
        "label_thresholds": thresholds[1:] if encoder.kind == "multilabel" else None,
        "calibrated": model.calibrator_.is_calibrated,
    }
    return {name: json.dumps(value) for name, value in values.items()}
