"""What every driver and worker has: the tasks that it submitted, and the objects that it made or holds.

Unless its docstring says otherwise, a part's plain methods are called inside a commit (`_boundary.py`), and
its async methods run on the trio thread and make their own commits.
"""
