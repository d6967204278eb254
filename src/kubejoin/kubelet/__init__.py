"""The kubelet's flags, configuration, certificate store and log, whichever system runs it."""
