"""Expands each gate into checks, and gives each check a verdict."""
