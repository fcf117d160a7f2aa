"""What a worker of a process that called `install()` finds. The call replaces this module."""

import backplane.ort

backplane.ort.install()
