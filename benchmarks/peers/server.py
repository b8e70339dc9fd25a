"""A plain FastAPI handler around OpenCV 4 DNN: python server.py WEIGHTS PORT"""

import sys
from pathlib import Path

import cv2
import numpy as np
import runtimes
import uvicorn
from fastapi import FastAPI, Request
from loop import detect

SCORE = 0.3
app, network = FastAPI(), runtimes.load_opencv(Path(sys.argv[1]), SCORE)


@app.post("/v1/detect")
async def handle_detect(request: Request):
    """Handle one request at a time, since a network cannot serve two threads and uses every core."""
    bgr = cv2.imdecode(np.frombuffer(await request.body(), np.uint8), cv2.IMREAD_COLOR)
    return {"detections": detect(network, bgr, SCORE, runtimes.SIZE)}


@app.get("/health")
async def get_health():
    return {}


uvicorn.run(app, port=int(sys.argv[2]), log_level="error")
