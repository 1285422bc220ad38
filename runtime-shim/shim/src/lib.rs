//! libjitcache.so: the hooks for unmodified programs, and the C API.
