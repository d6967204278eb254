"""The part of the lifecycle that looks after a control plane on this host."""
