#%Module1.0
# Turns jitcache on, under Lmod or Environment Modules. It finds the installation that it lies in.

module-whatis "Compiles the kernels of GPU programs once, and not at each start"

proc ModulesHelp {} {
    puts stderr "Programs that start while this module is loaded use the cache."
    puts stderr "`jitcache stats` shows what that saved, and `jitcache why` explains a miss."
}

# The extra name makes Tcl follow a link in the last place too.
set root [file normalize $ModulesCurrentModulefile/name]
for {set level 0} {$level < 6} {incr level} { set root [file dirname $root] }

if {$root ne "/usr"} { prepend-path PATH $root/bin }

# This starts a daemon if need be. It prints nothing for a user who has opted out.
set is_on 1
if {[module-info mode load]} {
    if {[regexp {[ :$]} $root]} { error "LD_PRELOAD cannot name $root; use `jitcache env`" }
    set is_on [expr {![catch {exec $root/bin/jitcache env --site} settings] && $settings ne ""}]
}

# No daemon is named, so each node of a job finds its own.
if {$is_on} {
    prepend-path LD_PRELOAD $root/lib/jitcache-preload/\${PLATFORM}/libjitcache-preload.so
    append-path OPENCL_LAYERS $root/lib/libjitcache.so
    prepend-path PYTHONPATH $root/lib/jitcache-python
    setenv JITCACHE_LIBRARY $root/lib/libjitcache.so
    prepend-path ASAN_OPTIONS verify_asan_link_order=0
    if {![info exists env(PYOPENCL_NO_CACHE)] || [info exists env(JITCACHE_SET_PYOPENCL)]} {
        setenv PYOPENCL_NO_CACHE 1
        setenv JITCACHE_SET_PYOPENCL 1
    }
}
