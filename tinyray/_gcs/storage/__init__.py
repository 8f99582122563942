"""Where a GCS keeps its tables, so that another head can take them over."""
