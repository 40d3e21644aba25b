"""Generated motion and body models of the real sizes, because AMASS and SMPL may not be passed on. NumPy only."""

import time

import numpy as np

PARENTS = (-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19)
# AMASS's mean clip.
CLIP_FRAMES = 1400


def body_model(vertices=6890, mesh=False):
    """Returns the arrays of a SMPL+H file."""
    rng = np.random.default_rng(0)
    fingers = [wrist if part % 3 == 0 else 21 + 15 * (wrist - 20) + part for wrist in (20, 21) for part in range(15)]
    parents = np.array([*PARENTS, *fingers])
    model = {
        "v_template": rng.normal(size=(vertices, 3)) * 0.5,
        "shapedirs": rng.normal(size=(vertices, 3, 16)) * 0.02,
        "J_regressor": rng.dirichlet(np.full(vertices, 4 / vertices), len(parents)),
        "kintree_table": np.stack([parents, np.arange(len(parents))]).astype(np.uint32),
    }
    if mesh:
        model["posedirs"] = rng.normal(size=(vertices, 3, 9 * (len(parents) - 1))) * 0.001
        model["weights"] = rng.dirichlet(np.ones(len(parents)), vertices)
    return model


def clip(seed, fps, frames=CLIP_FRAMES, joints=22):
    """Returns poses, trans and betas. Joints swing by up to 0.6 rad an axis at 0.2 to 2 Hz, and the root turns."""
    rng = np.random.default_rng(seed)
    seconds = np.arange(frames)[:, None] / fps
    size = 3 * joints + 3
    phases = 2 * np.pi * (seconds * rng.uniform(0.2, 2, size) + rng.uniform(0, 1, size))
    waves = rng.uniform(0.05, 0.6, size) * np.sin(phases) + rng.normal(size=(frames, size)) * 0.002
    waves[:, :3] += [1.4, 1.0, 1.0]
    return waves[:, :-3].copy(), waves[:, -3:] + seconds * [0.5, 0.2, 0], rng.normal(size=10)


def time_conversion(convert, fps, count, save):
    """Returns output frames a second, and saves the first clip's results."""
    clips = [clip(seed, fps) for seed in range(count)]
    first = convert(*clips[0])
    if save:
        np.savez(save, *first)
    start = time.perf_counter()
    frames = sum(len(convert(*each)[0]) for each in clips)
    return frames / (time.perf_counter() - start)
