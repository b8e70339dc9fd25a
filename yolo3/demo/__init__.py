"""The synthetic data that the demo command trains on."""
