"""The pipeline, which reads sources, runs a model on their frames, and writes the results to sinks."""
