"""The viewport network and its inputs."""
