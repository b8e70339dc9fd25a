"""Utilities that are independent of computer vision: files, output records, locks, threads and signals."""
