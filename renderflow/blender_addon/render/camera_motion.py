"""Derive motion vectors from the Position pass, for a scene in which only cameras and lights move.

With the Vector pass, Cycles rebuilds its BVH for every render, and needs another render under motion blur.
"""

from dataclasses import replace

import torch

from ...capture.frame import capture_camera
from ...capture.passes import PASS_NAMES
from ...capture.scene.motion import SceneMotion
from ...capture.session import CyclesSession
from ...core.common.frame import Frame
from ...core.common.reprojection import build_position_map, compute_motion_to_camera


def needs_vector_pass(session: CyclesSession, motion: SceneMotion) -> bool:
    """Return whether only Cycles can supply the motion vectors of the current frame, or renders them anyway."""
    is_panoramic = session.camera.data.type not in ("PERSP", "ORTHO")
    return is_panoramic or motion.has_moving_geometry or session.has_pass(PASS_NAMES["motion"])


def add_camera_motion(session: CyclesSession, frame: Frame) -> Frame:
    """Return `frame`, which shows the session's current frame, with the motion vectors that its camera causes."""
    frame_number, cameras = session.scene.frame_current, []
    try:
        for adjacent_frame in (frame_number - 1, frame_number + 1):
            session.set_frame(adjacent_frame)
            cameras.append(capture_camera(session))
    finally:
        session.set_frame(frame_number)
    positions = build_position_map(frame)
    motion = torch.cat([compute_motion_to_camera(positions, camera) for camera in cameras])
    return replace(frame, gbuffers=replace(frame.gbuffers, motion=motion.numpy()))
