"""A first hour on an offline machine that has its own torch. docs/shakedown.md tells how."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / ".shakedown"
"""Holds what git ignores: the wheels, the libraries unpacked from them, and orch's data."""
WHEELS = WORK / "wheels"
