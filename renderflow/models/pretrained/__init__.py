"""Frozen third-party encoders, run directly from their Hugging Face weights."""
