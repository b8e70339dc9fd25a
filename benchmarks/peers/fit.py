"""Print the images a second of a plain float32 Keras `fit` at 416x416: fit.py MODEL.keras

It runs only the network: its data is in memory, its loss is a mean square, and it neither
validates nor saves.
"""

import os
import sys
import time

import numpy as np

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
import keras

BATCH, STEPS = 8, 10

model = keras.saving.load_model(sys.argv[1])
images = np.random.default_rng(0).random((BATCH * STEPS, 416, 416, 3), np.float32)
targets = [np.zeros((len(images), *output.shape[1:]), np.float32) for output in model(images[:1])]
model.compile("adam", ["mse"] * len(targets))
model.fit(images[:BATCH], [target[:BATCH] for target in targets], BATCH, verbose=0)
start = time.perf_counter()
model.fit(images, targets, BATCH, verbose=0)
print(len(images) / (time.perf_counter() - start))
