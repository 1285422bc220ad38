# find_package(jitcache) gives the target jitcache::jitcache.

if(NOT TARGET jitcache::jitcache)
  get_filename_component(_jitcache_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(jitcache::jitcache SHARED IMPORTED)
  set_target_properties(jitcache::jitcache PROPERTIES
    IMPORTED_LOCATION "${_jitcache_prefix}/lib/libjitcache.so"
    IMPORTED_SONAME libjitcache.so
    INTERFACE_INCLUDE_DIRECTORIES "${_jitcache_prefix}/include"
    # The library exports its hooks under vendors' names, so a vendor's library can look unused.
    INTERFACE_LINK_OPTIONS "LINKER:--no-as-needed")
  unset(_jitcache_prefix)
endif()
