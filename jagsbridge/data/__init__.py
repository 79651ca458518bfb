"""Users' tables and files, turned into labelled numbers."""
