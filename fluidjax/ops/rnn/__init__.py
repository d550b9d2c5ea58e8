"""Recurrent networks, all driven by `recurrence.recur`."""
