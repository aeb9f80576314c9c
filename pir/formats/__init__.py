"""Programs in files."""

from pir.formats.files import load, save

__all__ = ["load", "save"]
