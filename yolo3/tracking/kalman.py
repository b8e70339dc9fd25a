"""A constant-velocity Kalman filter for the center of each track.

The functions update the fields `xy`, `velocity_xy` and `covariance` of an array of tracks in place. The two
axes are independent and have the same noise, so they share one covariance of three values: the variance of
the position, the covariance of position and velocity, and the variance of the velocity.

All noise scales with the object. `areas` are those of the tracks' boxes, and lengths below are standard
deviations in sides of a square with that area.
"""

import numpy as np

BOX_NOISE = 0.2  # of a detected box's center
SHARED_BOX_NOISE = 0.4  # of a box that covers two objects
MAX_PREDICTION_SECONDS = 4.0  # Beyond this, a constant velocity says nothing more about the position.

_INITIAL_SPEED_NOISE = 3.0  # per second
_MIN_FIRST_STEP_NOISE = 0.4  # however short the time between a track's first two frames
_SPEED_DRIFT = 0.4  # the process noise: how much the speed changes in a second


def initialize_covariance(tracks: np.ndarray, areas: np.ndarray) -> None:
    """Set the covariance of `tracks`, each of which has had one detection."""
    tracks["covariance"] = areas[:, None] * (BOX_NOISE**2, 0, _INITIAL_SPEED_NOISE**2)


def predict_state(tracks: np.ndarray, areas: np.ndarray, elapsed_seconds: np.ndarray) -> None:
    """Move each of `tracks` at its velocity for its `elapsed_seconds`."""
    seconds = np.minimum(elapsed_seconds, MAX_PREDICTION_SECONDS)
    position_variance, covariance, velocity_variance = tracks["covariance"].T
    is_first_step = covariance == 0
    min_velocity_variance = areas * (_MIN_FIRST_STEP_NOISE / seconds) ** 2
    velocity_variance[:] = np.where(
        is_first_step, np.maximum(velocity_variance, min_velocity_variance), velocity_variance
    )
    drift = _SPEED_DRIFT**2 * areas * seconds
    position_variance += seconds * (2 * covariance + seconds * (velocity_variance + drift / 3))
    covariance += seconds * (velocity_variance + drift / 2)
    velocity_variance += drift
    tracks["xy"] += tracks["velocity_xy"] * seconds[:, None]


def correct_state(tracks: np.ndarray, areas: np.ndarray, measured_xy: np.ndarray, noise: np.ndarray) -> None:
    """Correct each of the predicted `tracks` with its `measured_xy`, whose standard deviation is `noise`."""
    position_variance, covariance, velocity_variance = tracks["covariance"].T
    residual_variance = position_variance + areas * noise**2
    position_gain = position_variance / residual_variance
    velocity_gain = covariance / residual_variance
    residual_xy = measured_xy - tracks["xy"]
    tracks["xy"] += position_gain[:, None] * residual_xy
    tracks["velocity_xy"] += velocity_gain[:, None] * residual_xy
    velocity_variance -= velocity_gain * covariance
    covariance *= 1 - position_gain
    position_variance *= 1 - position_gain


def get_position_variances(tracks: np.ndarray) -> np.ndarray:
    return tracks["covariance"][:, 0]
