"""The one timing loop, its stopping rule, and the one seam to the device."""
