"""The networks, their configs and their checkpoints. No module here imports bpy or another layer of the package."""
