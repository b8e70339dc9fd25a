"""The outputs. `table` lists them, and `base` defines their interface."""
