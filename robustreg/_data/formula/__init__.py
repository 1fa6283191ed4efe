"""From a formula and a frame to a design that can code new rows."""
