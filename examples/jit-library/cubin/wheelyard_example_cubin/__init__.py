"""The kernels of wheelyard-example, as a cubin for each GPU."""
