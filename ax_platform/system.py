"""Picks the calls for this operating system. A port adds its own module, and a branch here.

A port supplies every public name of `posix` and `linux`. `mypy --platform` names any that it lacks.
Commands load this module, so the modules that it picks import slow libraries only where they use them.
"""

import sys

if sys.platform == "linux":
    from ax_platform.linux import *
    from ax_platform.posix import *
else:
    from ax_platform.macos import *
    from ax_platform.posix import *
