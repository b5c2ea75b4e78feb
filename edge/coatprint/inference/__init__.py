"""The model bundle and its runners: frames in, torsos and vectors out."""
