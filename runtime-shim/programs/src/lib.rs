//! A SYCL program manager on top of jitcache.
