"""Programs in files."""

from pir.formats.files import load, parse, save

__all__ = ["load", "parse", "save"]
