"""Poses to score, and their scores by plain loops and SciPy."""

import numpy as np
from scipy.spatial.transform import Rotation


def made_up(count, joints=17, seed=0, root=0):
    """Returns predictions, true poses in front of a camera with 0 where unknown, and their mask."""
    rng = np.random.default_rng(seed)
    true = rng.normal(0, 300, (count, joints, 3)) + np.array([0, 0, 5000])
    predicted = (true + rng.normal(0, 60, true.shape)) * rng.uniform(0.9, 1.1, (count, 1, 1))
    predicted[::3, :, 0] *= -1
    mask = rng.random((count, joints)) < 0.8
    mask[:, [root, 1, 2, 3]] = True
    return predicted.astype(np.float32), (true * mask[..., None]).astype(np.float32), mask


def expected(predicted, true, mask, root=0):
    rows = []
    for p, x, valid in zip(np.float64(predicted), np.float64(true), mask, strict=True):
        p, x = (p - p[root])[valid], (x - x[root])[valid]
        errors = np.linalg.norm(p - x, axis=1)
        scaled = np.linalg.norm(p * np.vdot(p, x) / np.vdot(p, p) - x, axis=1)
        p, x = p - p.mean(axis=0), x - x.mean(axis=0)
        p = Rotation.align_vectors(x, p)[0].apply(p)
        aligned = np.linalg.norm(p * np.vdot(p, x) / np.vdot(p, p) - x, axis=1)
        shares = [(errors < limit).mean() for limit in range(0, 151, 5)]
        rows.append([errors.mean(), scaled.mean(), aligned.mean(), shares[-1], np.mean(shares)])
    return dict(zip(("mpjpe", "n_mpjpe", "pa_mpjpe", "pck", "auc"), np.mean(rows, axis=0), strict=True))


def check_keras_metrics(folder=None):
    """Evaluates batches in which 4, 3 and 1 rows count. With a `folder`, the model is saved, loaded and compiled."""
    import keras

    from tfpipe import pose

    predicted, true, mask = made_up(12, root=14)
    rows = np.isin(np.arange(12), (7, 9, 10, 11), invert=True)
    model = keras.Sequential([keras.Input((17, 3)), keras.layers.Identity()])
    metrics = [kind(pose.MPI_INF_3DHP) for kind in (pose.MPJPE, pose.PAMPJPE, pose.PCK, pose.AUC)]
    # PyTorch's compiler takes minutes.
    model.compile(loss="mae", weighted_metrics=metrics, jit_compile=bool(folder) and keras.backend.backend() != "torch")
    if folder:
        model.save(folder / "scored.keras")
        model = keras.saving.load_model(folder / "scored.keras")
    weights = np.float32(mask * rows[:, None])
    found = model.evaluate(predicted, true, batch_size=4, sample_weight=weights, verbose=0, return_dict=True)
    wanted = expected(predicted[rows], true[rows], mask[rows], root=14)
    names = "mpjpe", "pa_mpjpe", "pck", "auc"
    np.testing.assert_allclose([found[name] for name in names], [wanted[name] for name in names], rtol=1e-4)
