"""The release, and a digest that changes with any change of its source."""

import hashlib
from pathlib import Path

__version__ = "0.1.0"

# Read on import, since the files may be upgraded while a process runs.
SOURCE_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py"))))).hexdigest()
