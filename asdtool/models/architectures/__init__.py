"""The PyTorch definitions of the networks. Submodule attribute names are checkpoint keys."""
