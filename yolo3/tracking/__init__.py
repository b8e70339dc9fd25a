"""Tracking objects through a video, counting them at lines and in zones, and blurring them."""
