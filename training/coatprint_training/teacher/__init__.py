"""A large frozen detector that labels a farm's frames for the fast one."""
