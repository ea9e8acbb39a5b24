"""Kills a command at a chosen moment of its writing."""


def killing_after(renames):
    """Returns code that has its process killed once that many files have taken their places."""
    return f"""
import os, signal
def replace(*paths, real=os.replace, done=[]):
    if len(done) == {renames}:
        os.kill(os.getpid(), signal.SIGKILL)
    done.append(real(*paths))
os.replace = replace
"""
