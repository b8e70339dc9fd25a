"""SSD-style anchors at every pixel, and drawings of anchors."""
