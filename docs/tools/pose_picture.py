"""Makes docs/pose-predictions.png: trains a small 2D model on generated figures, and draws its predictions for another.

Run it as `python docs/tools/pose_picture.py`.
"""

import io
import tempfile
from pathlib import Path

import keras
import numpy as np
from PIL import Image

import tfpipe
from tfpipe import pose
from tfpipe.core import pictures
from tfpipe.pose.data import simulation

OUTPUT = Path(__file__).parents[1] / "pose-predictions.png"
SIZE, IMAGE_SIDE, STRIDE, GAP = (64, 48), 516, 4, 4
AUGMENT = pose.Augment.only(flip=0.5, roll=25, zoom=(0.8, 1.1))
VIEWS = "", "_2", "_3", "_4"


def trained_model(examples: pose.Examples) -> keras.Model:
    """Finds each joint as the mean of a heatmap, in the crop's pixels."""
    values = crop = keras.Input((*SIZE, 3))
    for filters, stride, dilation in ((16, 2, 1), (32, 2, 1), (32, 1, 1), (32, 1, 2), (32, 1, 4), (32, 1, 1)):
        values = keras.layers.Conv2D(filters, 3, stride, "same", dilation_rate=dilation)(values)
        values = keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.9)(values))
    joints = len(examples.joints)
    heatmaps = keras.layers.Softmax(axis=1)(keras.layers.Reshape((-1, joints))(keras.layers.Conv2D(joints, 1)(values)))
    cells = np.mgrid[STRIDE // 2 : SIZE[0] : STRIDE, STRIDE // 2 : SIZE[1] : STRIDE][::-1].reshape(2, -1)
    model = keras.Model(crop, keras.ops.einsum("bpj,cp->bjc", heatmaps, cells.astype(np.float32)))
    schedule = tfpipe.Schedule(16, shuffle=True, epochs=30, remainder="drop")
    train = pose.load(examples, schedule, augment=AUGMENT, side=SIZE, as_supervised=True, targets="coords2d_true")
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.01, len(train))), "mae")
    model.fit(train, shuffle=False, verbose=2)
    return model


def picture(model: keras.Model, examples: pose.Examples) -> Image.Image:
    """Shows the first example. Larger crops with the same draws stand in for the model's small ones."""
    zoom = (IMAGE_SIDE - GAP) // 2 // SIZE[0]
    small, large = (
        pose.Loader(examples, tfpipe.Schedule(1), augment=AUGMENT, side=side, reversible=True).views(4).batch(0)
        for side in (SIZE, (SIZE[0] * zoom, SIZE[1] * zoom))
    )
    predictions = [model.predict_on_batch(small[f"x{view}"]) for view in VIEWS]
    mean = pose.average_views(predictions, small)
    whole = opened(pose.draw_poses(small["image_path"][0], mean, examples.joints, true=examples.pixels([0])))
    crops = [
        opened(pose.draw_poses(large[f"x{view}"][0], each * zoom, examples.joints))
        for view, each in zip(VIEWS, predictions, strict=True)
    ]
    grid = pictures.grid(crops, 2, (GAP, GAP), (255, 255, 255))
    both = Image.new("RGB", (whole.width + GAP + grid.width, IMAGE_SIDE), "white")
    both.paste(whole)
    both.paste(grid, (whole.width + GAP, 0))
    return both


def opened(drawn: pictures.Picture) -> Image.Image:
    return Image.open(io.BytesIO(drawn.content))


def main() -> None:
    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        simulation.write_datasets(root, train=480, test=1, flat=0, size=IMAGE_SIDE, seed=0)
        train, test = (pose.read("h36m", root, split, cache_dir=root / "cache") for split in ("train", "test"))
        # A palette keeps the file small.
        picture(trained_model(train), test).quantize(method=Image.Quantize.FASTOCTREE).save(OUTPUT, optimize=True)


if __name__ == "__main__":
    main()
