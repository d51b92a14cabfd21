"""The files through which a run and the service talk."""
