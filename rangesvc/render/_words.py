"""Counts in sentences."""

from __future__ import annotations


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
