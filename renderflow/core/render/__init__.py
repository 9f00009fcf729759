"""Final renders of stills and sequences. The entry point is `core.pipeline.Pipeline`."""
