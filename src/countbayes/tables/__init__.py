"""Files and frames to checked columns."""
