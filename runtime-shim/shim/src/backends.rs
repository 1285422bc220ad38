//! The backends. A new one is a module with a [`Backend`], and a line here.

use crate::{kit::Backend, preload::Api};

macro_rules! register {
    ($($backend:path,)*) => {
        pub static ALL: &[&Backend] = &[$(&$backend),*];
        /// The APIs that are reached by preloading.
        pub static APIS: &[&[&Api]] = &[$($backend.hooks),*];
    };
}

register! {
    crate::opencl::BACKEND,
    crate::level_zero::BACKEND,
    crate::cuda::driver::BACKEND,
    crate::cuda::nvrtc::BACKEND,
    crate::cuda::nvvm::BACKEND,
    crate::cuda::nvjitlink::BACKEND,
    crate::hiprtc::BACKEND,
}

pub fn named(name: &str) -> Result<&'static Backend, String> {
    let found = ALL.iter().copied().find(|backend| backend.name == name);
    found.ok_or_else(|| format!("there is no backend called {name:?}"))
}
