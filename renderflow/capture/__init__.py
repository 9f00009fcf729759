"""Drive Cycles through bpy, without a UI, and capture its passes, materials, lights and world."""
