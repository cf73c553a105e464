"""One reader for each kind of file in which other tools list their hosts."""
