"""A regular package, so that one called `tests` in a dependency cannot take its place."""
