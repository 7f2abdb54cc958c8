"""The folder that `rangesvc run --modules` puts on the program's PYTHONPATH."""
