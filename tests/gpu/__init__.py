"""Tests that need a real GPU. They use only torch and pytest."""
