"""From a gate to its checks, and from each check to a verdict."""
