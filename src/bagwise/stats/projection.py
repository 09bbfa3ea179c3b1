"""A map of scan embeddings in two dimensions."""

import numpy as np

# More points than this take t-SNE many seconds and add nothing that the eye can see.
MOST_POINTS = 500
FEWEST_POINTS = 10


def tsne(embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The rows that are shown, a seeded sample if there are many, and their `(rows, 2)` places.

    None if there is too little to map.
    """
    rows = np.random.default_rng(0).permutation(len(embeddings))[:MOST_POINTS]
    vectors = embeddings[rows]
    if len(rows) < FEWEST_POINTS or vectors.shape[1] < 2 or not np.ptp(vectors, axis=0).any():
        return None
    from sklearn.manifold import TSNE

    mapping = TSNE(perplexity=min(30, len(rows) / 3), max_iter=500, random_state=0)
    return rows, mapping.fit_transform(vectors)
