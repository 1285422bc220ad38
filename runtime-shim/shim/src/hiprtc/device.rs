//! The GPU that hipRTC builds for when no option names one.

use jitcache_drivers::hip::current_target;
use jitcache_flow::{
    Bypass, Reason,
    identity::{is_named, loaded_libraries},
};

use crate::preload::Library;

pub fn current() -> Result<String, Bypass> {
    let unknown = |cause: &dyn ToString| {
        Reason::HiddenInput
            .because(format_args!("the current device decides: {}", cause.to_string()))
    };
    let mut loaded = loaded_libraries();
    loaded.retain(|path| is_named(path, &["libamdhip64"]));
    // Each copy has a current device of its own.
    let runtime = if let [path] = &loaded[..] { Library::load([&**path]) } else { None };
    let runtime = runtime.ok_or_else(|| unknown(&"the process has no HIP runtime, or several"))?;
    current_target(&runtime).map_err(|error| unknown(&error))
}
