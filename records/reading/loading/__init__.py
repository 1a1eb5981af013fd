"""`tf.data` pipelines, for `load`. Its modules need TensorFlow, which no conversion does."""
