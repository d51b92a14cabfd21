"""What-if studies: many replays of one log, and what they say together."""
