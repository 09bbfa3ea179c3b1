"""Which scans a person should read next."""

import numpy as np

# Nobody reads further before training again, and each step costs a pass over all embeddings.
_DIVERSE_SCANS = 300


def label_error_order(y_true: np.ndarray, y_score: np.ndarray) -> np.ndarray:
    """The scans' positions, from the label that is most likely wrong to the least.

    Labels are ranked by the probability that the model gives them ("self-confidence" in confident
    learning). If labels go wrong at random, that is the order of their chance of being wrong.

    Args:
        y_true: `(scans,)` or `(scans, outputs)` of 0, 1 and NaN. A scan counts by its worst output.
        y_score: Probabilities in the same shape, from models that did not train on those scans.
    """
    misfit = np.nan_to_num(np.abs(y_true - y_score), nan=-1.0)
    return np.argsort(-(misfit if misfit.ndim == 1 else misfit.max(axis=1)), kind="stable")


def informative_order(
    uncertainty: np.ndarray, embeddings: np.ndarray | None = None, known: np.ndarray | None = None
) -> np.ndarray:
    """The scans' positions, from the one whose label would teach most to the least.

    Each step takes the scan with the largest product of its uncertainty and its distance from the
    nearest scan that is taken or known. So ten look-alikes cost one reading and not ten.

    Args:
        embeddings: `(scans, features)`. Without them, uncertainty alone decides.
        known: The embeddings of scans that have a label already.
    """
    by_uncertainty = np.argsort(-uncertainty, kind="stable")
    if embeddings is None or not len(embeddings):
        return by_uncertainty
    from sklearn.metrics import pairwise_distances_argmin_min

    distance = np.full(len(embeddings), np.inf)
    if known is not None and len(known):
        distance = pairwise_distances_argmin_min(embeddings, known)[1].astype(float)
    taken: list[int] = []
    for _ in range(min(_DIVERSE_SCANS, len(embeddings))):
        gain = uncertainty * (1.0 if np.isinf(distance[0]) else distance)
        gain[taken] = -1
        if gain.max() <= 0:
            break
        taken.append(int(gain.argmax()))
        distance = np.minimum(distance, np.linalg.norm(embeddings - embeddings[taken[-1]], axis=1))
    return np.array([*taken, *by_uncertainty[~np.isin(by_uncertainty, taken)]], dtype=int)
