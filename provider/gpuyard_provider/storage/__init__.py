"""What the daemon keeps: its journal, the files of its runs, and its latest decisions."""
