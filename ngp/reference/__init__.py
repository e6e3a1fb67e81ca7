"""Every kernel's twin in plain torch, for any floating dtype and device.

A twin has its kernel's name and arguments. The twin of a backward kernel is autograd.
"""
