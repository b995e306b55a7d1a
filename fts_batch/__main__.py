"""``python -m fts_batch``."""

from fts_batch.cli import main

if __name__ == "__main__":
    main()
