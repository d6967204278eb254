"""The commands that run on a node. Each reads its input, finds the node's system and runs the lifecycle."""
