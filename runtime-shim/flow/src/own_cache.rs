//! Whether a vendor's own cache is in the way of an audit.

use crate::{
    Verdict,
    drivers::Family,
    identity::{is_named, loaded_libraries},
    settings::variable,
};

impl Family {
    /// As [`Verdict::of_code`], for this driver's builds. One that its own cache may have answered
    /// proves nothing.
    pub fn judge<'a>(self, pairs: impl IntoIterator<Item = [&'a [u8]; 2]>) -> Verdict {
        if self.may_use_own_cache() { Verdict::Unjudged } else { Verdict::of_code(pairs) }
    }

    fn may_use_own_cache(self) -> bool {
        let is = |name, value| variable(name).is_some_and(|it| it == value);
        match self {
            Self::IntelCpu => false,
            Self::IntelGpu => !is("NEO_CACHE_PERSISTENT", "0"),
            Self::Pocl => !is("POCL_KERNEL_CACHE", "0"),
            // The cache is the driver's, also for NVRTC and nvJitLink.
            Self::Nvidia => {
                !is("CUDA_CACHE_DISABLE", "1")
                    && loaded_libraries().iter().any(|path| is_named(path, self.library_names()))
            }
            Self::Amd | Self::Other => true,
        }
    }
}
