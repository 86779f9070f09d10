import os
import tempfile

# Importing aiida-core would otherwise make a folder in the home directory.
os.environ.setdefault("AIIDA_PATH", tempfile.gettempdir())
