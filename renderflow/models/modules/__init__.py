"""Building blocks that the networks of all products share."""
