"""What follows from the draws: labelled arrays, likelihoods and predictions."""
