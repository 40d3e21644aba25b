"""How good predicted poses are: in NumPy, as Keras metrics, by action or sequence, and as COCO results."""
