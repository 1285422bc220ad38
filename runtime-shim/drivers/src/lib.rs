//! The vendors' libraries: their functions, types and constants. It knows nothing of the cache.
