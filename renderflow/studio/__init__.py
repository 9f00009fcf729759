"""The Qt application. It runs each job as a `renderflow` command in a subprocess."""
