"""Your own script with tfpipe's flags.

python examples/train_with_flags.py --flagfile=flags/n_mnist.cfg
"""

import keras
from absl import app, flags

import tfpipe

tfpipe.flags.define()


def main(_):
    train, test = (tfpipe.flags.dataset(flags.FLAGS, phase) for phase in ("train", "test"))
    classes = tfpipe.events.prepare(**tfpipe.flags.source(flags.FLAGS)).features["label"].num_classes
    frames = train.element_spec[0]
    model = keras.Sequential([keras.Input(frames.shape[1:]), keras.layers.Flatten(), keras.layers.Dense(classes)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), weighted_metrics=["accuracy"])
    model.fit(train, epochs=3, shuffle=False)
    print(f"test accuracy: {model.evaluate(test, verbose=0)[1]:.2f}")


if __name__ == "__main__":
    app.run(main)
