"""Studies as pages: one HTML file each, which opens offline."""
