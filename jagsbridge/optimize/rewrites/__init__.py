"""The rewrites: each is a function from a plan to an equivalent one."""
