"""Arranges a batch's fields as the tuple that Keras takes."""

import dataclasses
from collections.abc import Mapping
from collections.abc import Set as AbstractSet
from typing import Any

import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Supervised:
    """Names of the inputs and of the targets, each a single name, a tuple of names or a dict of names."""

    inputs: Any
    targets: Any

    @classmethod
    def choose(cls, specs: Mapping[str, tf.TensorSpec], inputs: Any, targets: Any) -> "Supervised":
        """Checks a user's choice. By default the inputs are all numeric fields but the targets, with their masks."""
        if targets is None:
            raise ValueError(f"as_supervised=True needs targets=: choose from {', '.join(map(repr, specs))}.")
        targets = _structure("targets", targets, specs)
        if inputs is None:
            taken = tf.nest.flatten(targets)
            fields = [name for name in specs if name not in taken and not _is_companion(name, specs)]
            numeric = [name for name in fields if specs[name].dtype != tf.string]
            names = [name for field in numeric for name in (field, f"{field}_mask") if name in specs]
            inputs = names[0] if len(names) == 1 else set(names)
        return cls(_structure("inputs", inputs, specs), targets)

    def fields(self, specs: Mapping[str, tf.TensorSpec], weighted: bool) -> list[str]:
        """Returns the fields that `arrange` reads."""
        names = tf.nest.flatten((self.inputs, self.targets))
        if weighted:
            names += ["weight", *(f"{name}_mask" for name in tf.nest.flatten(self.targets))]
        return [name for name in dict.fromkeys(names) if name in specs]

    def arrange(self, batch: Mapping[str, tf.Tensor], weighted: bool) -> tuple[Any, ...]:
        """Returns `(inputs, targets)`, and if `weighted` a weight for each target as a third part."""

        def numeric(name: str) -> tf.Tensor:
            # Keras cannot split a batch of bools among replicas.
            return tf.cast(batch[name], tf.uint8) if batch[name].dtype == tf.bool else batch[name]

        def weight(name: str) -> tf.Tensor:
            # A padded target has a loss for each step, against which Keras will not broadcast a row's weight.
            mask = batch.get(f"{name}_mask")
            return batch["weight"] if mask is None else batch["weight"][:, None] * tf.cast(mask, tf.float32)

        pair = tf.nest.map_structure(numeric, (self.inputs, self.targets))
        return (*pair, tf.nest.map_structure(weight, self.targets)) if weighted else pair


def check_unused(as_supervised: bool, **options: Any) -> None:
    for option, value in options.items():
        if value is not None and not as_supervised:
            raise ValueError(f"{option}={value!r} arranges batches for Keras: set as_supervised=True as well.")


def _is_companion(name: str, specs: Mapping[str, tf.TensorSpec]) -> bool:
    field, _, suffix = name.rpartition("_")
    return suffix in ("length", "mask") and all(part in specs for part in (field, f"{field}_length", f"{field}_mask"))


def _structure(option: str, names: Any, specs: Mapping[str, tf.TensorSpec]) -> Any:
    if isinstance(names, AbstractSet):
        names = {name: name for name in sorted(names, key=str)}
    # tf.data would stack a list into one tensor.
    names = tuple(names) if isinstance(names, list) else names
    numeric = [name for name, spec in specs.items() if spec.dtype != tf.string]
    for name in tf.nest.flatten(names) or [names]:
        if name not in numeric:
            raise ValueError(
                f"{option} names {name!r}, which is not a numeric field: choose from {', '.join(map(repr, numeric))}."
            )
    return names
