"""Drawn slices in Hounsfield units, 250 mm across, for the rules that look at pixels."""

import numpy as np

SIDE, SPACING = 100, 2.5
Y, X = (np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2) * SPACING
RADIUS = np.hypot(X, Y)
OUTSIDE_FIELD = RADIUS > 125


def _noisy(image, slices, noise, seed):
    scale = np.where(image > -1000, noise, min(noise, 4))
    rng = np.random.default_rng(seed)
    return np.rint(image + rng.normal(0, scale, (slices, SIDE, SIDE))).astype(np.int16)


def head(slices=6, *, noise=3, seed=0, vessels=None):
    """Brain, skull and scalp. `vessels` is the value of three spots in the brain."""
    image = np.select([RADIUS < 72, RADIUS < 80, RADIUS < 85], [30, 1000, 40], -1000)
    for x, y in [(-30, 0), (30, 5), (0, 50)] if vessels else []:
        image[np.hypot(X - x, Y - y) < 5] = vessels
    return _noisy(image, slices, noise, seed)


def abdomen(slices=6, *, noise=3, seed=0):
    """Organs in fat, and a vertebra."""
    body = np.hypot(X / 1.25, Y)
    image = np.select([np.hypot(X, Y - 45) < 16, body < 72, body < 88], [500, 45, -100], -1000)
    return _noisy(image, slices, noise, seed)
