"""Real frameworks, which are slow to install and start: `make test-frameworks`."""
