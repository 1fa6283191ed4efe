"""Type aliases shared by every layer."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating]
Ints: TypeAlias = NDArray[np.intp]
Bools: TypeAlias = NDArray[np.bool_]
# Rows or problems, picked by position.
Picked: TypeAlias = Ints | slice

# A number or a flag for one problem, and an array of them for a batch of problems.
Each: TypeAlias = Floats | float
Flags: TypeAlias = Bools | np.bool_ | bool

# A column's name: usually text, but a frame may label its columns with anything.
Label: TypeAlias = Hashable
# Keyword options as the user gave them, before they are checked.
Options: TypeAlias = Mapping[str, Any]
# Plain values and NumPy arrays, as they are saved.
State: TypeAlias = dict[str, Any]
