"""Who runs next, and where. `policy` decides on a snapshot; `admission` commits its plan."""
