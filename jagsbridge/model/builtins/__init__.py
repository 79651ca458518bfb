"""The functions and distributions of the BUGS language, as tables."""
