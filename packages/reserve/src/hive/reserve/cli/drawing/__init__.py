"""The screen and the timeline: pure functions from values to lines of coloured text."""
