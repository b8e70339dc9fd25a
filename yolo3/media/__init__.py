"""Reading and writing images and video, drawing on them, and the preview window."""
