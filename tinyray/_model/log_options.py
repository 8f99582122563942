"""How a job's workers print and log."""

# The pytest fixtures set it. Then nothing is folded, and a call is answered once its output is shown.
CAPTURE_VARIABLE = "_TINYRAY_CAPTURE"
CAPTURE_RECORDS = "records"  # as its value: log records go to the driver too
