"""Remove passes from a render result, which Blender's Python API can only add passes to.

The passes of a render layer are a doubly linked list. A pass is moved to the list of a temporary result, which Blender
then frees. The list is located by the addresses that the API reports, so no other part of the C layout is assumed.
"""

import ctypes
import time
from collections.abc import Collection, Sequence

import bpy

SEARCH_BYTE_COUNT = 512  # from the start of a layer's struct; the list is at byte 120 in Blender 4.5, and 304 in 5.3
READER_GRACE_PERIOD = 0.02  # seconds; the UI thread may be traversing the list while a pass is unlinked


class _ListHead(ctypes.Structure):
    _fields_ = (("first", ctypes.c_size_t), ("last", ctypes.c_size_t))


class _ListNode(ctypes.Structure):
    _fields_ = (("next", ctypes.c_size_t), ("previous", ctypes.c_size_t))


def remove_result_passes(engine: bpy.types.RenderEngine, layer_name: str, pass_names: Collection[str]) -> None:
    """Remove and free the passes `pass_names` of one layer of the result of `engine`. Combined must remain.

    If this version of Blender stores its passes in another way, they are left in the result.
    """
    layer = engine.get_result().layers[layer_name]
    removed_addresses = [render_pass.as_pointer() for render_pass in layer.passes if render_pass.name in pass_names]
    if not removed_addresses:
        return
    temporary_result = engine.begin_result(0, 0, 1, 1, layer=layer_name)
    temporary_layer = temporary_result.layers[0]
    head, temporary_head = _find_list_head(layer), _find_list_head(temporary_layer)
    if head is not None and temporary_head is not None:
        _link_nodes(head, [address for address in _get_addresses(layer) if address not in removed_addresses])
        if not bpy.app.background:
            time.sleep(READER_GRACE_PERIOD)
        _link_nodes(temporary_head, _get_addresses(temporary_layer) + removed_addresses)
    engine.end_result(temporary_result, cancel=True)


def _get_addresses(layer: bpy.types.RenderLayer) -> list[int]:
    return [render_pass.as_pointer() for render_pass in layer.passes]


def _pair_with_neighbors(addresses: Sequence[int]) -> list[tuple[_ListNode, int, int]]:
    """Return the node at each of `addresses`, with the addresses of its successor and its predecessor, or 0."""
    nodes = map(_ListNode.from_address, addresses)
    return list(zip(nodes, [*addresses[1:], 0], [0, *addresses[:-1]], strict=True))


def _find_list_head(layer: bpy.types.RenderLayer) -> _ListHead | None:
    """Return the head of the list of passes of `layer`, or None if its passes do not form such a list."""
    addresses = _get_addresses(layer)
    if any((node.next, node.previous) != tuple(links) for node, *links in _pair_with_neighbors(addresses)):
        return None
    offsets = range(0, SEARCH_BYTE_COUNT, ctypes.sizeof(ctypes.c_size_t))
    candidates = (_ListHead.from_address(layer.as_pointer() + offset) for offset in offsets)
    return next((head for head in candidates if (head.first, head.last) == (addresses[0], addresses[-1])), None)


def _link_nodes(head: _ListHead, addresses: Sequence[int]) -> None:
    for node, next_address, previous_address in _pair_with_neighbors(addresses):
        node.next, node.previous = next_address, previous_address
    head.first, head.last = addresses[0], addresses[-1]
