"""Painters of the five kinds of intracranial hemorrhage."""

import cv2
import numpy as np

from bagwise.tasks.hemorrhage.simulation.canvas import (
    LEVELS,
    Canvas,
    Paint,
    Painter,
    blur,
    dilate,
    distance_inside,
    ramp,
)

SUBTYPES = ("epidural", "subdural", "subarachnoid", "intraparenchymal", "intraventricular")


def lens(canvas: Canvas) -> Paint:
    """Epidural: short and biconvex."""
    thickness = canvas.log_uniform(3.5, 30)
    radius = thickness * canvas.uniform(1.2, 2.4) + canvas.uniform(4, 14)
    return _collection(canvas, thickness, radius, canvas.clot(14, 42, mottle=9), waves=0.15)


def crescent(canvas: Canvas) -> Paint:
    """Acute subdural: thin and long."""
    thickness, radius = canvas.log_uniform(2.5, 12), canvas.uniform(40, 100)
    return _collection(canvas, thickness, radius, canvas.clot(14, 42, mottle=9), waves=0.3)


def old_crescent(canvas: Canvas) -> Paint:
    """Older subdural: darker than the brain or as dense, and often with fresh blood in it."""
    density = canvas.clot(-24, 6, mottle=3)
    if canvas.chance(0.55):
        layered = canvas.axes()[0] / 12 + 0.3 * canvas.noise(10)
        fresh = layered if canvas.chance(0.4) else canvas.noise(canvas.log_uniform(6, 20)) - 0.5
        density += ramp(fresh, 1.2) * canvas.uniform(12, 35)
    thickness, radius = canvas.log_uniform(6, 24), canvas.uniform(40, 100)
    return _collection(canvas, thickness, radius, density, waves=0.2)


def _collection(
    canvas: Canvas, thickness: float, radius: float, density: np.ndarray, waves: float
) -> Paint:
    """Blood that lines the skull around the anchor and pushes the brain away."""
    profile = 1 - canvas.distance(radius, height=canvas.uniform(0.4, 1)) ** canvas.uniform(2, 3)
    wavy = 1 + canvas.uniform(0, waves) * canvas.noise(canvas.log_uniform(8, 24))
    local = thickness * profile.clip(0) * wavy
    inside = local + 1 + 8 * profile.clip(None, 0) - canvas.depth
    cover = ramp(inside, canvas.log_uniform(1, 3 + thickness / 2)) * dilate(canvas.cavity)
    # Next to the skull, a pixel holds some bone, and stays as bright as that makes it.
    bone = (canvas.hu - canvas.brain - 8).clip(0) * ramp(3.5 - canvas.depth, 2)
    filled = np.maximum(density + 0.7 * bone, canvas.hu * (bone > 0))
    change = cover * (filled - canvas.hu) + (1 - cover) * _pushed(canvas, local)
    if canvas.chance(0.4):
        line = np.clip(1 - np.abs(inside + 1.5) / 2, 0, 1) * (1 - cover)
        change += canvas.darken(line, canvas.uniform(3, 12))
    return Paint(change, cover * ramp(30 - bone, 10))


def _pushed(canvas: Canvas, by: np.ndarray) -> np.ndarray:
    """The change that moves the brain's surface `by` pixels away from the skull."""
    depth = canvas.depth
    shift = np.minimum(by * np.exp(-(depth - by).clip(0) / 25), (depth - 3).clip(0))
    rows, columns = np.indices(depth.shape[1:], dtype=np.float32)
    down, right = np.gradient(cv2.GaussianBlur(depth[1], (0, 0), 3))
    moved = [
        cv2.remap(
            hu, columns - s * right, rows - s * down, cv2.INTER_NEAREST, None, cv2.BORDER_REFLECT
        )
        for hu, s in zip(canvas.hu, shift, strict=True)
    ]
    return np.minimum(np.stack(moved) - canvas.hu, 15)


def along_falx(canvas: Canvas) -> Paint:
    """Subdural between the hemispheres: the thin line of the falx grows thick and dense."""
    profile = (1 - canvas.distance(canvas.log_uniform(18, 60)) ** 2).clip(0)
    half = canvas.log_uniform(1.4, 4) * np.sqrt(profile) * (1 + 0.25 * canvas.noise(10))
    cover = ramp(half - distance_inside(1 - canvas.midline), 1.5) * ramp(profile - 0.1, 0.2)
    cover *= canvas.cavity
    return Paint(canvas.brighten(cover, canvas.clot(20, 42)), cover)


def on_tentorium(canvas: Canvas) -> Paint:
    """Subdural that the slice cuts at a slant: a sheet with one sharp edge, fading inwards."""
    along, across = canvas.axes()
    beyond = across + along**2 * canvas.uniform(-0.015, 0.015) + canvas.noise(12)
    beyond += LEVELS * canvas.uniform(-6, 6)
    sheet = ramp(beyond, 2) * (1 - beyond / canvas.log_uniform(7, 22)).clip(0, 1)
    cover = sheet * ramp(1 - canvas.distance(canvas.uniform(18, 40)), 0.5) * canvas.cavity
    return Paint(canvas.brighten(cover, canvas.clot(22, 42, mottle=3)), (1.5 * cover).clip(0, 1))


def blob(canvas: Canvas) -> Paint:
    """Intraparenchymal: ragged, and often in a rim of swelling."""
    radius = canvas.log_uniform(2.4, 26)
    inside = _ragged(canvas, radius)
    cover = ramp(inside, canvas.log_uniform(1.5, 5)) * canvas.cavity
    change = canvas.brighten(cover, canvas.clot(16, min(44, 22 + 3 * radius), mottle=9))
    if canvas.chance(0.75):
        change += _swelling(canvas, inside, cover)
    return Paint(change, cover)


def dense_blob(canvas: Canvas) -> Paint:
    """Intraparenchymal, and so dense that a brain window shows it as white as bone."""
    inside = _ragged(canvas, canvas.log_uniform(7, 26))
    cover = ramp(inside, canvas.log_uniform(1, 4)) * canvas.cavity
    change = canvas.brighten(cover, canvas.clot(42, 62))
    if canvas.chance(0.6):
        change += _swelling(canvas, inside, cover)
    return Paint(change, cover)


def faint_blob(canvas: Canvas) -> Paint:
    """Intraparenchymal, days old or at the edge of the slice: hazy, in wide swelling."""
    radius = canvas.log_uniform(3.5, 16)
    inside = _ragged(canvas, radius)
    cover = ramp(inside, radius * canvas.uniform(0.4, 1.2)) * canvas.cavity
    change = canvas.brighten(cover, canvas.clot(7, 20, mottle=5))
    return Paint(change + _swelling(canvas, inside + 2, cover), cover)


def _ragged(canvas: Canvas, radius: float) -> np.ndarray:
    """How far each pixel lies inside an uneven ellipsoid."""
    distance = canvas.distance(radius, stretch=canvas.uniform(1, 1.8))
    distance += canvas.uniform(0.05, 0.3) * canvas.noise(max(3, radius * canvas.uniform(0.4, 1.2)))
    # Some cortex usually lies between such a bleed and the skull.
    return np.minimum((1 - distance) * radius, canvas.depth - canvas.uniform(0, 7))


def _swelling(canvas: Canvas, inside: np.ndarray, blood: np.ndarray) -> np.ndarray:
    reach = canvas.log_uniform(2, 12) * (1 + 0.5 * canvas.noise(12))
    return canvas.darken(ramp(inside + reach, 4) * (1 - blood), canvas.uniform(4, 16))


def contusion(canvas: Canvas) -> Paint:
    """Intraparenchymal: specks of blood in a bruised, darker patch."""
    patch = ramp(_ragged(canvas, canvas.log_uniform(6, 22)), 5) * canvas.cavity
    specks = patch * ramp(canvas.noise(canvas.log_uniform(3, 9)) - canvas.uniform(-0.2, 0.8), 1.2)
    change = canvas.brighten(specks, canvas.clot(12, 40))
    return Paint(change + canvas.darken(patch * (1 - specks), canvas.uniform(2, 14)), specks)


def in_ventricle(canvas: Canvas) -> Paint:
    """Intraventricular: a cast of the ventricle, or a level where blood has settled."""
    region = ramp(1 - canvas.distance(canvas.log_uniform(8, 35), stretch=canvas.uniform(1, 2)), 0.2)
    if canvas.chance(0.4):
        region *= ramp(canvas.axes()[0] + 2, 2)
    fluid = dilate(canvas.fluid(), 1) if canvas.chance(0.5) else canvas.fluid()
    cover = blur(fluid * region * ramp(canvas.depth - 12, 4), 0.6)
    return Paint(canvas.brighten(cover, canvas.clot(12, 36)), cover)


def in_cisterns(canvas: Canvas) -> Paint:
    """Subarachnoid: blood takes the place of the fluid around the brain."""
    region = ramp(
        1 - canvas.distance(canvas.log_uniform(10, 45), stretch=canvas.uniform(1, 2)), 0.4
    )
    cover = blur(canvas.fluid() * region, 0.7)
    return Paint(canvas.brighten((1.3 * cover).clip(0, 1), canvas.clot(10, 34)), cover)


def in_sulci(canvas: Canvas) -> Paint:
    """Subarachnoid, where the sulci are too tight to see."""
    region = ramp(
        1 - canvas.distance(canvas.log_uniform(10, 36), stretch=canvas.uniform(1, 1.8)), 0.6
    )
    cover = canvas.sulci() * region
    return Paint(canvas.brighten(cover, canvas.clot(12, 34)), cover)


BLEEDS = (
    Painter(lens, "rim", 0.03, "epidural", 60),
    Painter(lens, "vault", 0.13, "epidural", 45),
    Painter(crescent, "vault", 0.09, "subdural", 60),
    Painter(old_crescent, "vault", 0.07, "subdural", 60),
    Painter(along_falx, "falx", 0.04, "subdural"),
    Painter(on_tentorium, "tentorium", 0.03, "subdural"),
    Painter(in_cisterns, "cistern", 0.08, "subarachnoid", 40),
    Painter(in_sulci, "cortex", 0.09, "subarachnoid"),
    Painter(blob, "brain", 0.15, "intraparenchymal"),
    Painter(dense_blob, "brain", 0.04, "intraparenchymal", 80),
    Painter(faint_blob, "brain", 0.12, "intraparenchymal"),
    Painter(contusion, "cortex", 0.09, "intraparenchymal"),
    Painter(in_ventricle, "ventricle", 0.06, "intraventricular", 40),
)
