"""Mixed batches in MeTRAbs's manner: a process pool, a full decode, an OpenCV warp, float HSV and `from_generator`.

Runs in the peers' environment. It is written from a description of that pipeline, and tuned where a user could tune it.
"""

import collections
import itertools
import multiprocessing
import os
import pickle
import time

import common

# One thread a process, as the pool already uses every core.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import cv2
import numpy as np

SIDE, BATCH = 256, 32


def draw(rng):
    """MeTRAbs's default augmentation. Without a folder of cut-outs, half of its occlusions do nothing."""
    angle, radius = rng.uniform(0, 2 * np.pi), 0.1 * np.sqrt(rng.uniform())
    erased = None
    while erased is None:
        area, ratio = rng.uniform(0, 1 / 3) * SIDE**2 * 0.8, rng.uniform(0.3, 1 / 0.3)
        left, top = rng.integers(0, SIDE, 2)
        corner = left + round(np.sqrt(area / ratio)), top + round(np.sqrt(area * ratio))
        erased = (left, top, *corner) if max(corner) <= SIDE else None
    return {
        "shift": radius * np.array([np.cos(angle), np.sin(angle)]),
        "zoom": rng.uniform(0.75, 1.25),
        "roll": np.radians(rng.uniform(-20, 20)),
        "flip": rng.uniform() < 0.5,
        "order": rng.permutation(4),
        "amounts": rng.uniform((-0.125, 0.5, -72, 0.5), (0.125, 1.5, 72, 1.5)),
        "erased": erased if rng.uniform() < 0.35 else (0, 0, 0, 0),
    }


def recolour(crop, order, amounts):
    """In place and through OpenCV, which is several times quicker than NumPy on interleaved channels."""
    image, in_hsv = np.multiply(crop, np.float32(1 / 255), dtype=np.float32), False
    for change in order:
        amount = float(amounts[change])
        if (change >= 2) != in_hsv:
            cv2.cvtColor(
                image if in_hsv else image.clip(0, 1, image), cv2.COLOR_HSV2RGB if in_hsv else cv2.COLOR_RGB2HSV, image
            )
            in_hsv = not in_hsv
        if change < 2:
            cv2.addWeighted(image, amount if change else 1, image, 0, 0.5 - 0.5 * amount if change else amount, image)
        elif change == 2:
            # OpenCV wraps the hue when it converts back.
            cv2.add(image, (amount % 360, 0, 0, 0), image)
        else:
            cv2.transform(image, np.diag([1, amount, 1]), image)
            cv2.min(image, (720, 1, 1, 0), image)
    image = cv2.cvtColor(image, cv2.COLOR_HSV2RGB, image) if in_hsv else image
    return cv2.convertScaleAbs(image.clip(0, 1, image), alpha=255)


def transform(record, draws, rng, as_bytes):
    path, box, coords, mirror, camera = record
    length, centre = box[2:].max(), box[:2] + box[2:] / 2 + draws["shift"] * box[2:].max()
    cos, sin, coords = np.cos(draws["roll"]), np.sin(draws["roll"]), coords[mirror] if draws["flip"] else coords
    turn = np.diag([-1 if draws["flip"] else 1, 1, 1]) @ [[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]
    if camera is None:
        scale = SIDE / length * draws["zoom"]
        forward = (
            [[scale, 0, SIDE / 2], [0, scale, SIDE / 2], [0, 0, 1]]
            @ turn
            @ [[1, 0, -centre[0]], [0, 1, -centre[1]], [0, 0, 1]]
        )
        back, labels = np.linalg.inv(forward), [coords @ forward[:2, :2].T + forward[:2, 2]]
    else:
        intrinsics, rotation, position = camera
        half = np.array([length / 2, 0] if box[2] >= box[3] else [0, length / 2])
        rays = (
            np.column_stack([[centre, centre - half, centre + half], np.ones(3)])
            @ np.linalg.inv(intrinsics).T
            @ rotation
        )
        z = rays[0] / np.linalg.norm(rays[0])
        x = np.array([z[1], -z[0], 0]) / np.hypot(z[0], z[1])
        level = np.array([x, np.cross(z, x), z])
        ends = rays[1:] @ level.T
        focal = SIDE / np.linalg.norm(ends[0, :2] / ends[0, 2] - ends[1, :2] / ends[1, 2]) * draws["zoom"]
        new, to_world = np.array([[focal, 0, SIDE / 2], [0, focal, SIDE / 2], [0, 0, 1]]), (turn @ level).T
        points, inverse = (coords - position) @ to_world, np.linalg.inv(new)
        back = intrinsics @ rotation @ to_world @ inverse
        labels = [points, (points / points[:, 2:] @ new.T)[:, :2], inverse, rotation @ to_world, to_world, position]
    image = cv2.imread(path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    crop = cv2.warpPerspective(image, back, (SIDE, SIDE), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    crop = recolour(crop, draws["order"], draws["amounts"])
    left, top, right, bottom = draws["erased"]
    crop[top:bottom, left:right] = rng.integers(0, 255, (bottom - top, right - left, 3), np.uint8)
    return (
        crop if as_bytes else crop.astype(np.float32) * np.float32(1 / 255),
        *(label.astype(np.float32) for label in labels),
    )


def one(record, seed, as_bytes):
    rng = np.random.default_rng(seed)
    return transform(record, draw(rng), rng, as_bytes)


def replay(records, out):
    """Makes the crops for draws that are given, so that they can be compared with ours."""
    with open(records, "rb") as file:
        _, given = pickle.load(file)
    results = [transform(record, draws, np.random.default_rng(0), False) for record, draws in given]
    with open(out, "wb") as file:
        pickle.dump(results, file)


def alone(records, seconds):
    """Examples a second of one process that only transforms them: no pool, no batching and no TensorFlow."""
    cv2.setNumThreads(1)
    with open(records, "rb") as file:
        mixed = itertools.cycle(itertools.chain.from_iterable(zip(*pickle.load(file)[0], strict=True)))
    return common.rate((one(record, seed, False) for seed, record in enumerate(mixed)), lambda _: 1, seconds)


def speed(records, workers, as_bytes, seconds):
    """With `as_bytes`, crops reach the main process as uint8 and TensorFlow scales them. MeTRAbs sends floats."""
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    with open(records, "rb") as file:
        streams, _ = pickle.load(file)
    with multiprocessing.get_context("spawn").Pool(workers, cv2.setNumThreads, (1,)) as pool:
        import tensorflow as tf

        def results(stream):
            rng, pending = np.random.default_rng(0), collections.deque()
            for seed, index in enumerate(
                itertools.chain.from_iterable(rng.permutation(len(stream)) for _ in itertools.count())
            ):
                pending.append(pool.apply_async(one, (stream[index], seed, as_bytes)))
                if len(pending) >= 64:
                    yield pending.popleft().get()

        def batches(stream):
            specs = tuple(tf.TensorSpec(array.shape, array.dtype) for array in one(stream[0], 0, as_bytes))
            made = tf.data.Dataset.from_generator(lambda: results(stream), output_signature=specs).batch(BATCH)
            return made.map(lambda x, *rest: (tf.cast(x, tf.float32) / 255, *rest)) if as_bytes else made

        dataset = tf.data.Dataset.zip(tuple(map(batches, streams))).prefetch(2)
        print(common.rate(iter(dataset), lambda _: 2 * BATCH, seconds, warm_up=4), flush=True)
        # Terminating a pool whose workers are still sending can hang, so the queues fill up first.
        time.sleep(3)
        pool.terminate()
        os._exit(0)


if __name__ == "__main__":
    common.serve(speed, alone, replay)
