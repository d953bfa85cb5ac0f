"""Metrics in time: targets that are missed or lost, and false alarms."""
