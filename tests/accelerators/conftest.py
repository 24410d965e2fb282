# Importing these would give the whole test run a second device.
collect_ignore = ["checks.py", "stand_in.py"]
