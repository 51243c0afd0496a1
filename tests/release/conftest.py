import sys
from pathlib import Path

# For its fixtures, its daemon and its model files.
sys.path.append(str(Path(__file__).resolve().parents[1] / "tools"))

import built

build = built.build
model = built.small_model
