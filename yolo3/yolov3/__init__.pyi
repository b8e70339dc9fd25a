from .data_loader import YoloV3DataLoader as YoloV3DataLoader
