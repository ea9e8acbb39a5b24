"""Keeps a static package index, which is made anew from its manifest at every change."""
