"""Counting the tracked objects that cross lines and visit zones."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from yolo3.boxes import xyxy_to_cxcywh
from yolo3.detections import NO_TRACK_ID, Detections, TrackIdentity
from yolo3.errors import InvalidOptionError, Yolo3Error
from yolo3.tracking.regions import Line, Point, Region, Zone
from yolo3.tracking.timeouts import MOVING_TIMEOUT
from yolo3.tracking.tracks import MIN_DETECTION_COUNT

AnchorPoint = Literal["center", "bottom"]
EventCounts = Mapping[str, Mapping[str, int]]  # by event, then by class name

# The columns of an events file after "source". They are a stored format.
EVENT_COLUMNS = ("frame", "time", "event", "name", "track_id", "class_name", "clock")

_END_TIMEOUT = 1.0  # seconds. An object that was detected this shortly before the end has not left.
_BOTTOM_INSET = 0.5  # pixels. A box that is clipped to the frame is then inside a zone that ends at its edge.


class Event(NamedTuple):
    """One object's crossing of one line, or of one zone's border."""

    frame: int
    time: float
    event: str  # "in" or "out" for a line, and "enter" or "leave" for a zone
    name: str  # of the line or zone
    track_id: int
    class_name: str
    clock: float | None = None  # the Unix time of `frame`, from a live source

    def to_dict(self) -> dict[str, Any]:
        """Return the values by their keys in `EVENT_COLUMNS`."""
        values = self.frame, self.time, self.event, self.name, self.track_id, self.class_name, self.clock
        return dict(zip(EVENT_COLUMNS, values, strict=True))


class _Position(NamedTuple):
    """Where an object was in one frame."""

    frame: int
    time: float
    clock: float | None
    xy: Point  # the anchor point
    wh: Point


@dataclass
class _RegionState:
    """The side of one region that one object is counted on."""

    is_inside: bool
    start_time: float  # since which it has been on that side
    has_cleared_margin: bool = False  # It has been clearly on that side, not only near the border.
    pending_crossing: _Position | None = None  # to the other side, from which it may still turn back
    is_crossing_counted: bool = True  # It is False if the object went around the end of a line.


@dataclass
class _TrackedObject:
    last_position: _Position
    identity: TrackIdentity | None = None
    detection_count: int = 0
    pending_positions: list[_Position] = field(default_factory=list)  # until its track is confirmed
    region_states: dict[Region, _RegionState] = field(default_factory=dict)
    signed_distances: dict[Region, float] = field(default_factory=dict)  # of `last_position`


class Tally:
    """Counts the objects of one video. Pass each frame's tracked detections in order, then call `finish`.

    `counts` has the number of events so far, by region name, event and class name.
    """

    def __init__(self, regions: Iterable[Line | Zone], anchor_point: AnchorPoint = "center") -> None:
        """Count at `regions`. An object's position is the center of its box, or of its box's bottom edge."""
        self.regions: tuple[Region, ...] = tuple(regions)
        validate_counting_options(self.regions, anchor_point)
        self.counts = {
            region.name: {event: Counter[str]() for event in region.events} for region in self.regions
        }
        self._anchor_point = anchor_point
        self._ended_visit_seconds = {region.name: 0.0 for region in self.regions if isinstance(region, Zone)}
        self._objects: dict[int, _TrackedObject] = {}  # by track key
        self._frame_index = -1
        self._time = 0.0

    @property
    def seconds(self) -> dict[str, float]:
        """Return the time spent in each zone so far, summed over the objects."""
        seconds = dict(self._ended_visit_seconds)
        for tracked_object in self._objects.values():
            for region, state in tracked_object.region_states.items():
                if region.name in seconds and state.is_inside:
                    seconds[region.name] += tracked_object.last_position.time - state.start_time
        return seconds

    def update(
        self,
        tracked: Detections,
        time: float,
        frame: int | None = None,
        followed: Container[int] = (),
        *,
        clock: float | None = None,
    ) -> list[Event]:
        """Return the events that are now certain, each dated by the earlier frame in which it happened.

        An object is kept for as long as its `Tracker` keeps it. With ids from another tracker, it is kept for
        4 s after its last detection, and while its id is in `followed`. `clock` is the frame's Unix time.
        """
        self._frame_index = self._frame_index + 1 if frame is None else frame
        self._time = time
        events = []
        for key, identity, xy, wh in self._locate_objects(tracked):
            position = _Position(self._frame_index, time, clock, xy, wh)
            if key not in self._objects:
                self._objects[key] = _TrackedObject(position)
            tracked_object = self._objects[key]
            tracked_object.identity = identity
            tracked_object.detection_count += 1
            tracked_object.pending_positions.append(position)
            if identity and tracked_object.detection_count >= MIN_DETECTION_COUNT:
                for pending_position in tracked_object.pending_positions:
                    events += self._move_object(tracked_object, pending_position)
                tracked_object.pending_positions.clear()
        context = tracked.tracking_context
        if not context:
            return self._expire_objects(MOVING_TIMEOUT, followed) + events
        expiry_events = self._remove_objects([key for key in self._objects if key not in context.identities])
        expiry_events += self._expire_objects(MOVING_TIMEOUT, self._objects)
        return expiry_events + events

    def finish(self) -> list[Event]:
        """Return the events that were still pending. An object in a zone at the end does not leave it."""
        events = self._expire_objects(_END_TIMEOUT, ())
        for tracked_object in self._objects.values():
            events += self._commit_pending_crossings(tracked_object)
        return events

    def _locate_objects(
        self, tracked: Detections
    ) -> Iterator[tuple[int, TrackIdentity | None, Point, Point]]:
        """Yield each object's track key, identity, anchor point and size, in pixels of the first frame."""
        if tracked.track_ids is None:
            raise Yolo3Error("lines and zones need track ids: pass the result of Tracker.update")
        identities: Mapping[int, TrackIdentity | None]
        if tracked.tracking_context:
            keys, identities, (scale_x, scale_y) = tracked.tracking_context
        else:
            keys = tracked.track_ids
            scale_x = scale_y = 1.0
            identities = {
                key: TrackIdentity(key, name) for key, name in zip(keys.tolist(), tracked.names, strict=True)
            }
        cxcywh = xyxy_to_cxcywh(tracked.xyxy)
        for key, (x, y, width, height) in zip(keys.tolist(), cxcywh.tolist(), strict=True):
            if key != NO_TRACK_ID:
                anchor_y = y + height / 2 - _BOTTOM_INSET if self._anchor_point == "bottom" else y
                xy = x * scale_x, anchor_y * scale_y
                wh = width * scale_x, height * scale_y
                yield key, identities[key], xy, wh

    def _move_object(self, tracked_object: _TrackedObject, position: _Position) -> list[Event]:
        """Move the object in a straight line to `position`, through any borders between the two frames."""
        events = []
        start_xy = tracked_object.last_position.xy
        step_length = math.dist(start_xy, position.xy)
        for region in self.regions:
            distance = region.get_signed_distance(position.xy)
            if region not in tracked_object.region_states:
                # An object that appears in a zone starts outside, so that it enters.
                is_inside = distance > 0 and isinstance(region, Line)
                tracked_object.region_states[region] = _RegionState(is_inside, position.time)
            elif step_length > abs(tracked_object.signed_distances[region]) + abs(distance):
                # A shorter step cannot cross a border twice.
                for waypoint_xy in region.find_waypoints(start_xy, position.xy):
                    waypoint_distance = region.get_signed_distance(waypoint_xy)
                    events += self._update_region_state(tracked_object, region, position, waypoint_distance)
            events += self._update_region_state(tracked_object, region, position, distance)
            tracked_object.signed_distances[region] = distance
        tracked_object.last_position = position
        return events

    def _update_region_state(
        self, tracked_object: _TrackedObject, region: Region, position: _Position, signed_distance: float
    ) -> list[Event]:
        """Record that the object is `signed_distance` inside `region`, and return any certain crossing."""
        state = tracked_object.region_states[region]
        is_inside = signed_distance > 0
        is_past_margin = abs(signed_distance) > region.get_margin(position.wh, is_inside)
        if is_inside == state.is_inside:
            state.pending_crossing = None
            state.has_cleared_margin |= is_past_margin
            return []
        if not state.pending_crossing:
            state.pending_crossing = position
            state.is_crossing_counted = region.is_crossed(tracked_object.last_position.xy, position.xy)
        return self._commit_crossing(tracked_object, region, state.pending_crossing) if is_past_margin else []

    def _expire_objects(self, timeout: float, retained_keys: Container[int]) -> list[Event]:
        """Commit the crossings of objects undetected for `timeout`. Remove those not in `retained_keys`."""
        events = []
        expired_keys = []
        for key, tracked_object in self._objects.items():
            pending_positions = tracked_object.pending_positions
            latest_position = pending_positions[-1] if pending_positions else tracked_object.last_position
            if self._time - latest_position.time <= timeout:
                continue
            if key in retained_keys:
                events += self._commit_pending_crossings(tracked_object)
            else:
                expired_keys.append(key)
        return events + self._remove_objects(expired_keys)

    def _remove_objects(self, keys: list[int]) -> list[Event]:
        """Remove the objects of `keys`. Each leaves its zones at the time of its last detection."""
        events = []
        for key in keys:
            tracked_object = self._objects.pop(key)
            events += self._commit_pending_crossings(tracked_object)
            for region, state in tracked_object.region_states.items():
                if state.is_inside and isinstance(region, Zone):
                    events += self._commit_crossing(tracked_object, region, tracked_object.last_position)
        return events

    def _commit_pending_crossings(self, tracked_object: _TrackedObject) -> list[Event]:
        """Count the crossings of an object that came from clearly before a border, and ended just past it."""
        events = []
        for region, state in tracked_object.region_states.items():
            if state.pending_crossing and state.has_cleared_margin:
                events += self._commit_crossing(tracked_object, region, state.pending_crossing)
        return events

    def _commit_crossing(
        self, tracked_object: _TrackedObject, region: Region, position: _Position
    ) -> list[Event]:
        """Move the object to the other side of `region` at `position`, and return the event, if it counts."""
        state = tracked_object.region_states[region]
        tracked_object.region_states[region] = _RegionState(
            not state.is_inside, position.time, has_cleared_margin=True
        )
        if state.is_inside and region.name in self._ended_visit_seconds:
            self._ended_visit_seconds[region.name] += position.time - state.start_time
        if not state.is_crossing_counted:
            return []
        assert tracked_object.identity
        track_id, class_name = tracked_object.identity
        inward_event, outward_event = region.events
        event = outward_event if state.is_inside else inward_event
        self.counts[region.name][event][class_name] += 1
        return [
            Event(position.frame, position.time, event, region.name, track_id, class_name, position.clock)
        ]


def validate_counting_options(regions: Iterable[Region], anchor_point: str) -> None:
    """Raise an error unless `anchor_point` is an `AnchorPoint` and the names of `regions` are distinct."""
    choices = get_args(AnchorPoint)
    if anchor_point not in choices:
        raise InvalidOptionError("anchor_point", anchor_point, " or ".join(choices))
    for name, count in Counter(region.name for region in regions).most_common(1):
        if count > 1:
            raise Yolo3Error(f"two lines or zones are called {name!r}; give each a different name")


def format_counts(counts: EventCounts) -> str:
    """Return the totals of one region over all classes, such as "3 in, 1 out"."""
    return ", ".join(f"{sum(class_counts.values())} {event}" for event, class_counts in counts.items())
