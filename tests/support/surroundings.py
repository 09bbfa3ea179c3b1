"""What real scans hold beside a head, and what spoils them, added to volumes in HU."""

import cv2
import numpy as np


def _millimetres(hu, spacing):
    return ((np.arange(n) - n / 2) * spacing for n in hu.shape[1:])


def air(hu, count):
    return np.full((count, *hu.shape[1:]), hu.min())


def body(hu, spacing, count, half_width=55):
    """Muscle and fat around a vertebra and an airway: a neck, or a trunk if it is wide."""
    y, x = np.meshgrid(*_millimetres(hu, spacing), indexing="ij")
    outline, spine = np.hypot(x / half_width, y / 60), np.hypot(x, y - 15)
    parts = [spine < 9, spine < 18, np.hypot(x, y + 30) < 9, outline < 0.9, outline < 1]
    noise = np.random.default_rng(0).normal(0, 5, (count, *x.shape))
    drawn = np.select(parts, [30, 700, -1000, 62, -90], -1000) + noise
    return drawn.clip(hu.min(), hu.max()).astype(hu.dtype)


def surrounded(hu, spacing):
    """The scan with more around it, by name, and the number of slices that were put below."""
    added = {
        "air above": ([], [air(hu, 8)]),
        "air at both ends": ([air(hu, 3)], [air(hu, 40)]),
        "neck": ([body(hu, spacing, 31)], []),
        "its lowest slice again": ([hu[[0] * 9]], []),
        "body": ([body(hu, spacing, 40, half_width=160), body(hu, spacing, 20)], [air(hu, 2)]),
    }
    return {
        name: (np.concatenate([*below, hu, *above]), sum(map(len, below)))
        for name, (below, above) in added.items()
    }


def streaked(hu, spacing, slices, *, rays=40, strength=60):
    y, x = np.meshgrid(*_millimetres(hu, spacing), indexing="ij")
    fan = np.sin(rays * np.arctan2(y + 10, x - 20)) * np.exp(-np.hypot(y + 10, x - 20) / 80)
    spoilt = hu.astype(np.float32)
    spoilt[slices] += strength * fan
    return spoilt


def ghosted(hu, pixels):
    return (hu + np.roll(hu, pixels, axis=1)).astype(np.float32) / 2


def smeared(hu, pixels):
    return np.array([cv2.blur(image, (pixels, 1)) for image in hu])
