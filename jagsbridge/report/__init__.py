"""Tables, text and pictures of labelled draws."""
