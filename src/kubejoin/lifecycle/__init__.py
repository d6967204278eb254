"""A node's lifecycle: observe it, plan what it needs, apply the plan and verify the result."""
