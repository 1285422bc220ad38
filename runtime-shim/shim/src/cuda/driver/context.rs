//! The driver's linker needs a context, and the CUDA runtime loads some libraries before it has one.

use std::ptr;

use super::library::{Driver, Gpu};
use crate::cuda::foreign::{Handle, check};

/// Current on this thread until dropped.
pub struct Context<'a> {
    driver: &'a Driver,
    gpu: &'a Gpu,
    /// `None` for the application's primary context.
    own: Option<Handle>,
}

impl<'a> Context<'a> {
    /// One that the application has on any GPU, or else a new one. That would shut other processes
    /// out of an exclusive GPU, so there it is `None`.
    pub fn any(driver: &'a Driver) -> Option<Self> {
        let gpus = driver.gpus()?;
        let borrowed = gpus.iter().find_map(|gpu| Self::primary(driver, gpu));
        borrowed.or_else(|| Self::on(driver, gpus.iter().find(|gpu| gpu.is_shared)?))
    }

    fn primary(driver: &'a Driver, gpu: &'a Gpu) -> Option<Self> {
        let (mut flags, mut is_active, mut context) = (0, 0, ptr::null_mut());
        // SAFETY: the pointers are to locals, and the context is retained.
        unsafe {
            (driver.primary_state)(gpu.device, &mut flags, &mut is_active);
            (is_active != 0)
                .then(|| check((driver.retain_primary)(&mut context, gpu.device)).ok())??;
            (driver.push_context)(context);
        }
        Some(Self { driver, gpu, own: None })
    }

    /// A new context, which leaves the primary one and its flags to the application.
    pub fn on(driver: &'a Driver, gpu: &'a Gpu) -> Option<Self> {
        let mut context = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        check(unsafe { (driver.create_context)(&mut context, 0, gpu.device) }).ok()?;
        Some(Self { driver, gpu, own: Some(context) })
    }
}

impl Drop for Context<'_> {
    fn drop(&mut self) {
        // SAFETY: this undoes what made the context current.
        unsafe {
            (self.driver.pop_context)(&mut ptr::null_mut());
            match self.own {
                Some(context) => (self.driver.destroy_context)(context),
                None => (self.driver.release_primary)(self.gpu.device),
            };
        }
    }
}
