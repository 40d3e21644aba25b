"""What every loader is made of: the schedule, the store and the bridge to `tf.data`."""
