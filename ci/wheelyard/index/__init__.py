"""A static package index, made anew from its manifest at every change."""
