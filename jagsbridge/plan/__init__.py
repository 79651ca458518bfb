"""What JAGS is given in place of the user's model, and the way back."""
