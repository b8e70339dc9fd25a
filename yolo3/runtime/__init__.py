"""Detection and initialization of the Keras backends, OpenVINO and GPUs."""
