"""The command line: a module for each command, and the table of them in `main`.

`guard` is in place before anything slow is imported, so that Ctrl-C at any moment ends in one line.
"""
