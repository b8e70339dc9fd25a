"""YOLOv1: a grid of boxes, predicted by dense layers that see the whole image."""
