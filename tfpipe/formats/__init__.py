"""Files to arrays. Nothing here imports TensorFlow."""
