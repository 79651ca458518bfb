"""What a user should know of a posterior even if its chains have converged."""
