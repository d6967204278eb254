"""A Windows kubelet, as Calico's manual install sets it up."""
