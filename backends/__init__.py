"""One backend for each vendor. The core loads them by name."""
