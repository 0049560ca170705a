"""Reading, checking and masking what workers write."""
