//! Client library for the jitcache daemon.
