//! Never wrong code: whatever changes, a cached build gives what the compiler alone would.

mod cases;
mod changes;
mod clock;
mod differential;
mod folders;
mod replaced;
mod sharing;
mod tree;
mod variables;

/// Makes the module `$test`, with a test of that function on each compiler.
macro_rules! on {
    ($test:ident: $($(#[$attribute:meta])* $compiler:ident),+) => {
        mod $test {$(
            #[test]
            $(#[$attribute])*
            fn $compiler() {
                let compiler = jitcache_tests::builder::Compiler::$compiler();
                super::$test(&jitcache_tests::need!(compiler));
            }
        )+}
    };
}
use on;

/// Fails with every fault of a table, not only the first.
#[track_caller]
fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
}
