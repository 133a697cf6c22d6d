"""`mivfl node`: a SuperNode whose messages one process answers, with the installed code."""
