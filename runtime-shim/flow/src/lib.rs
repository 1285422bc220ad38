//! The get-or-build flow of jitcache, for runtimes that embed it.
