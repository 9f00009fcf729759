"""The overwrite policy of every command and operator. This package imports only the standard library."""
