"""Painters of harmless things that a network could take for blood, or for a sign of it."""

import numpy as np

from bagwise.tasks.hemorrhage.simulation.canvas import (
    Canvas,
    Paint,
    Painter,
    blur,
    dilate,
    distance_inside,
    ramp,
)

# Just below the end of the common brain window.
_BONE_HU = 78


def scalp_swelling(canvas: Canvas) -> Paint:
    """Blood outside the skull, which goes with injuries but is no intracranial hemorrhage."""
    beyond = distance_inside(1 - canvas.cavity)
    profile = 1 - canvas.distance(canvas.uniform(28, 70)) ** 2
    cover = ramp(6 + canvas.uniform(6, 18) * profile - beyond, 2) * ramp(profile, 0.2)
    return Paint(canvas.brighten(cover * (beyond > 3), canvas.clot(-5, 35)))


def calcification(canvas: Canvas) -> Paint:
    """A dot that is far denser than blood."""
    radius = canvas.log_uniform(1.2, 4)
    cover = ramp((1 - canvas.distance(radius, stretch=canvas.uniform(1, 2))) * radius, 1.5)
    change = canvas.uniform(100, 300) * cover
    return Paint(change * (change[1].max() > 70))


def plexus(canvas: Canvas) -> Paint:
    """Calcified choroid plexus: grains in a ventricle, some of them no denser than blood."""
    radius = canvas.log_uniform(1.3, 4.5)
    inside = (1 - canvas.distance(radius, stretch=canvas.uniform(1, 2.4))) * radius
    grains = blur(ramp(inside, 2) * np.exp(0.6 * canvas.noise(2.5)), 0.6)
    fluid = ramp(inside + canvas.uniform(0, 4) + 2 * canvas.noise(8), 2) * (1 - ramp(inside, 2))
    change = grains * canvas.log_uniform(12, 50) * radius
    return Paint(change + canvas.darken(fluid, canvas.uniform(5, 22)))


def dense_falx(canvas: Canvas) -> Paint:
    """The falx of an older person: a thin bright line, at times with plaques of calcium."""
    line = blur(canvas.midline.astype(np.float32), canvas.uniform(0.5, 0.8)) * canvas.cavity
    density = canvas.uniform(15, 45) * (1 + 0.25 * canvas.noise(12))
    if canvas.chance(0.4):
        density += ramp(1 - canvas.distance(canvas.log_uniform(3, 12)), 0.5) * canvas.uniform(
            150, 500
        )
    return Paint(line * density)


def venous_sinus(canvas: Canvas) -> Paint:
    """The superior sagittal sinus: a wedge of flowing blood where the falx meets the skull."""
    radius, aside = canvas.uniform(4, 9), distance_inside(1 - canvas.midline)
    inside = radius * (1 - canvas.distance(radius, height=9)) - canvas.uniform(0, 0.6) * aside
    cover = ramp(inside, 2) * canvas.cavity
    return Paint(canvas.brighten(cover, canvas.clot(10, 26, mottle=2)))


def bright_rim(canvas: Canvas) -> Paint:
    """A stretch of skull that the slice cuts at a slant, so that it fades into the brain."""
    region = ramp(1 - canvas.distance(canvas.uniform(25, 90)), 0.8)
    glow = canvas.uniform(10, 40) * np.exp(-canvas.depth / canvas.log_uniform(1.2, 4))
    return Paint(glow * region * canvas.cavity)


def partial_bone(canvas: Canvas) -> Paint:
    """Bone that reaches into the slice, as the orbital roofs do: white, with a fading edge."""
    bone = (canvas.hu[1] > _BONE_HU).astype(np.float32)[None]
    neighbour = (canvas.hu[2 * canvas.chance(0.3)] > _BONE_HU).astype(np.float32)[None]
    near = blur(bone + neighbour, canvas.uniform(1.5, 4)) / 2
    region = ramp(1 - canvas.distance(canvas.log_uniform(8, 30)), 0.8)[1]
    ridges = np.exp(canvas.uniform(0.2, 0.8) * canvas.noise(canvas.log_uniform(4, 10))[1])
    change = np.zeros_like(canvas.hu)
    change[1] = (near[0] * ridges) ** 2 * region * canvas.log_uniform(150, 600) * canvas.cavity[1]
    return Paint(change)


def infarct(canvas: Canvas) -> Paint:
    """A dark patch, so that darkness alone is not taken for a sign of blood."""
    distance = canvas.distance(canvas.log_uniform(5, 30), stretch=canvas.uniform(1, 2))
    cover = ramp(1 - distance + 0.25 * canvas.noise(10), 0.4)
    return Paint(canvas.darken(cover, canvas.log_uniform(4, 24)))


def atrophy(canvas: Canvas) -> Paint:
    """An older brain: wider ventricles and sulci, and fluid beneath the skull."""
    fluid = dilate(canvas.fluid(), int(canvas.rng.integers(1, 4)))
    if canvas.chance(0.6):
        gap = canvas.uniform(0, 4) + 1.5 * canvas.noise(9)
        fluid = np.maximum(fluid, np.maximum(canvas.sulci(), ramp(gap - canvas.depth, 2)))
    return Paint(canvas.darken(blur(fluid, 0.7), canvas.uniform(12, 28)))


def artefacts(canvas: Canvas) -> Paint:
    """Streaks from dense bone, and the brighter rim that beam hardening leaves under the skull."""
    along, across = canvas.axes()
    fan = across / (1 + along / canvas.uniform(90, 400))
    knots = np.arange(-96, 96, canvas.log_uniform(1.5, 6))
    heights = canvas.rng.standard_normal((3, len(knots))) ** 3 / 3
    lines = np.stack([np.interp(fan, knots, h.clip(-2, 2)) for h in heights]).astype(np.float32)
    streaks = lines * canvas.uniform(0, 9) * (1 + 0.5 * canvas.noise(30))
    rim = canvas.uniform(0, 12) * np.exp(-canvas.depth / canvas.uniform(3, 10)) * canvas.cavity
    return Paint(streaks * (canvas.hu > 2) * (canvas.hu < _BONE_HU) + rim)


def bone_glow(canvas: Canvas) -> Paint:
    """The wider edge that a soft kernel gives to bone. Blurring would miss what the window hid."""
    bone = (canvas.hu > _BONE_HU).astype(np.float32)
    return Paint(blur(bone, canvas.log_uniform(0.6, 2.2)) * canvas.log_uniform(20, 120))


MIMICS = (
    Painter(scalp_swelling, "rim", 0.15),
    Painter(calcification, "brain", 0.1),
    Painter(plexus, "ventricle", 0.25),
    Painter(dense_falx, "falx", 0.12),
    Painter(venous_sinus, "sinus", 0.15),
    Painter(bright_rim, "rim", 0.15),
    Painter(partial_bone, "base", 0.25),
    Painter(infarct, "brain", 0.13),
)
