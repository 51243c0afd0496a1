"""Unmodified programs under the shim, and several programs under the daemon."""
