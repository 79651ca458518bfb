"""The BUGS language: grammar, syntax tree and printer."""
