"""What shrinkage fits gained with each format."""

from typing import Any


def from_format_1(kind: str, fit: dict[str, Any]) -> dict[str, Any]:
    """A fit of any `kind`, with the keys that format 2 adds here."""
    return fit
