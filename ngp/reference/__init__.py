"""Every kernel's reference implementation in plain torch, for any floating dtype and device.

It has its kernel's name and arguments. That of a backward kernel is autograd.
"""
