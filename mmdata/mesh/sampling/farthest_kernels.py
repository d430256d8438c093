"""The compiled loops of exact farthest-point sampling, over a k-d tree.

A chosen point comes nearer only to those around it. So a step skips each node whose box is as far from it as
the node's farthest point is from the earlier ones. A box's distance is rounded just as a point's is, so
skipping never changes the result.

`coordinates` is (axes, points), in the order of the tree, and `ids` has each point's former number. A row of
`nodes` holds the start and stop of the node's points, and the first of its two children, or 0 for a leaf.
"""

from typing import Any

import numpy as np

from mmdata.mesh.jit import inlined, kernel
from mmdata.mesh.tensors.arrays import Array

_START, _STOP, _CHILD = range(3)
# A node's split is chosen from about this many of its points.
_SAMPLE = 16


@kernel
def fill_order(coordinates: Array, ids: Array, nodes: Array, boxes: Array, chosen: int, order: Array) -> None:
    """From the place `chosen` on, list the point farthest from those before, or the lowest id of equals."""
    # Each point's squared distance from the chosen ones, and the place and distance of each node's farthest.
    nearest, scratch = np.full(len(ids), np.inf), np.empty(len(ids))
    best, reach = np.full(len(nodes), -1), np.full(len(nodes), np.inf)
    visited = np.full(len(nodes), 0)
    for step in range(len(order)):
        order[step] = ids[chosen]
        # Below zero, so that it is not chosen again ahead of another point at the same place.
        nearest[chosen] = -1
        n_visited, turn = 1, 0
        while turn < n_visited:
            child = nodes[visited[turn], _CHILD]
            if child:
                for node in range(child, child + 2):
                    visited[n_visited] = node
                    is_near = _box_distance(boxes, node, coordinates, chosen) < reach[node]
                    n_visited += is_near | (best[node] == chosen) | (step == 0)
            turn += 1
        for turn in range(n_visited - 1, -1, -1):
            node = visited[turn]
            child = nodes[node, _CHILD]
            if child:
                left, right = reach[child], reach[child + 1]
                winner = child + (ids[best[child + 1]] < ids[best[child]] if left == right else left < right)
                best[node], reach[node] = best[winner], reach[winner]
                continue
            start, stop = nodes[node, _START], nodes[node, _STOP]
            _approach(coordinates, chosen, start, stop, nearest, scratch)
            if step == 0 or nearest[best[node]] < reach[node]:
                best[node] = _farthest(nearest, ids, start, stop)
                reach[node] = nearest[best[node]]
        chosen = best[0]


@inlined
def _places(start: int, stop: int) -> Any:
    # A loop over signed indices is not vectorized, because each might count from the end.
    return range(np.uint64(start), np.uint64(stop))


@inlined
def _box_distance(boxes: Array, node: int, coordinates: Array, point: int) -> float:
    distance = 0.0
    for axis in range(len(coordinates)):
        centre = coordinates[axis, point]
        distance += (min(max(centre, boxes[node, axis, 0]), boxes[node, axis, 1]) - centre) ** 2
    return distance


@inlined
def _approach(coordinates: Array, chosen: int, start: int, stop: int, nearest: Array, sums: Array) -> None:
    """Lower `nearest` to the distance from `chosen`, for the points of one leaf."""
    offset, last = np.uint64(start), len(coordinates) - 1
    for axis in range(last + 1):
        centre = coordinates[axis, chosen]
        for place in _places(0, stop - start):
            square = (coordinates[axis, offset + place] - centre) ** 2
            distance = sums[place] + square if axis else square
            if axis < last:
                sums[place] = distance
            else:
                nearest[offset + place] = min(nearest[offset + place], distance)


@inlined
def _farthest(nearest: Array, ids: Array, start: int, stop: int) -> int:
    # Distances compare as their bits do, and only reductions of integers are vectorized.
    bits = nearest.view(np.int64)
    largest, lowest_id, found = bits[start], len(ids), np.int64(0)
    for place in _places(start, stop):
        largest = max(largest, bits[place])
    for place in _places(start, stop):
        lowest_id = min(lowest_id, ids[place] if bits[place] == largest else len(ids))
    for place in _places(start, stop):
        found += np.int64(place) if ids[place] == lowest_id else 0
    return int(found)


@kernel
def build_tree(coordinates: Array, ids: Array, leaf_size: int, nodes: Array) -> int:
    """Reorder the points, fill `nodes`, which starts as zeros, and return how many are used."""
    nodes[0, _STOP] = len(ids)
    strays = np.empty(len(ids) + 1, np.uint64)
    node, n_nodes = 0, 1
    while node < n_nodes and n_nodes + 2 <= len(nodes):
        start, stop = nodes[node, _START], nodes[node, _STOP]
        if stop - start > leaf_size:
            middle = _split(coordinates, ids, start, stop, strays)
            nodes[node, _CHILD] = n_nodes
            nodes[n_nodes, _START], nodes[n_nodes, _STOP] = start, middle
            nodes[n_nodes + 1, _START], nodes[n_nodes + 1, _STOP] = middle, stop
            n_nodes += 2
        node += 1
    return n_nodes


@inlined
def _split(coordinates: Array, ids: Array, start: int, stop: int, strays: Array) -> int:
    """Part the points across their widest axis, and return where the second part starts."""
    widest, width, plane = 0, 0.0, 0.0
    sample = range(start, stop, (stop - start) // _SAMPLE + 1)
    for axis in range(len(coordinates)):
        lower, upper, mean = np.inf, -np.inf, 0.0
        for point in sample:
            value = coordinates[axis, point]
            lower, upper, mean = min(lower, value), max(upper, value), mean + value / len(sample)
        if upper - lower > width:
            widest, width, plane = axis, upper - lower, mean
    middle = start
    for place in _places(start, stop):
        middle += coordinates[widest, place] < plane
    if middle in (start, stop):
        return (start + stop) // 2
    # The points on the wrong side are listed first, because a branch for each would be mispredicted.
    count = np.uint64(0)
    for place in _places(start, middle):
        strays[count] = place
        count += np.uint64(coordinates[widest, place] >= plane)
    n_pairs = count
    for place in _places(middle, stop):
        strays[count] = place
        count += np.uint64(coordinates[widest, place] < plane)
    for pair in range(n_pairs):
        left, right = strays[pair], strays[n_pairs + pair]
        ids[left], ids[right] = ids[right], ids[left]
        for axis in range(len(coordinates)):
            value = coordinates[axis, left]
            coordinates[axis, left], coordinates[axis, right] = coordinates[axis, right], value
    return middle


@kernel
def find_boxes(coordinates: Array, nodes: Array) -> Array:
    boxes = np.empty((len(nodes), len(coordinates), 2))
    for node in range(len(nodes) - 1, -1, -1):
        for axis in range(len(coordinates)):
            child = nodes[node, _CHILD]
            if child:
                lower = min(boxes[child, axis, 0], boxes[child + 1, axis, 0])
                upper = max(boxes[child, axis, 1], boxes[child + 1, axis, 1])
            else:
                lower, upper = _extent(coordinates, axis, nodes[node, _START], nodes[node, _STOP])
            boxes[node, axis, 0], boxes[node, axis, 1] = lower, upper
    return boxes


@inlined
def _extent(coordinates: Array, axis: int, start: int, stop: int) -> tuple[float, float]:
    lower, upper = np.inf, -np.inf
    for place in _places(start, stop):
        lower, upper = min(lower, coordinates[axis, place]), max(upper, coordinates[axis, place])
    return lower, upper
