"""One projected-gradient loop, the objectives that methods share, and one file per method."""
