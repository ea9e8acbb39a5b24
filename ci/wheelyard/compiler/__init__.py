"""The launcher that stands between a build and its compilers."""
