"""Takes the declarations that a file cannot reach out of its preprocessed text."""
