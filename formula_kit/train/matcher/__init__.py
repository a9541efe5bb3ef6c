"""Train a matcher on a frozen model."""
