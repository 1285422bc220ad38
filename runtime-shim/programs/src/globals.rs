//! The `device_global` map. The host and the images each register a variable, in either order.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use jitcache_image::sycl::{DeviceGlobal, Scope};

use crate::error::{Error, Result};
use crate::image_id::ImageId;

/// A way to name a `device_global`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GlobalName<'a> {
    /// The unique id that the compiler gave it.
    Id(&'a str),
    /// The address of the host's variable.
    Host(usize),
}

impl fmt::Display for GlobalName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => f.write_str(id),
            Self::Host(address) => write!(f, "at {address:#x}"),
        }
    }
}

/// What is known of a `device_global`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Global {
    pub id: String,
    pub size: usize,
    pub scope: Scope,
    /// `None` until the host has registered it.
    pub host_address: Option<usize>,
    pub(crate) initial: Arc<[u8]>,
    pub(crate) images: Vec<ImageId>,
    /// Tells it from a variable that had the same id before its images were unregistered.
    pub(crate) life: u64,
}

impl Global {
    pub(crate) fn check_bounds(&self, offset: usize, length: usize) -> Result<()> {
        match offset.checked_add(length) {
            Some(end) if end <= self.size => Ok(()),
            _ => Err(Error::OutOfBounds { id: self.id.clone(), offset, length, size: self.size }),
        }
    }
}

#[derive(Default)]
pub(crate) struct GlobalMap {
    by_id: HashMap<String, Variable>,
    by_host: HashMap<usize, String>,
    lives: u64,
}

#[derive(Default)]
struct Variable {
    life: u64,
    host_address: Option<usize>,
    initial: Arc<[u8]>,
    images: BTreeMap<ImageId, (u32, Scope)>,
}

impl GlobalMap {
    pub fn add_host(&mut self, id: &str, address: usize, initial: &[u8]) {
        let variable = self.variable(id);
        (variable.host_address, variable.initial) = (Some(address), initial.into());
        self.by_host.insert(address, id.into());
    }

    pub fn add_image(&mut self, image: ImageId, globals: &[DeviceGlobal<'_>]) {
        for global in globals {
            self.variable(global.name).images.insert(image, (global.size, global.scope));
        }
    }

    pub fn remove_image(&mut self, image: ImageId, globals: &[DeviceGlobal<'_>]) {
        for global in globals {
            let Some(variable) = self.by_id.get_mut(global.name) else { continue };
            variable.images.remove(&image);
            if variable.images.is_empty() {
                self.by_id.remove(global.name);
            }
        }
        if !globals.is_empty() {
            self.by_host.retain(|_, id| self.by_id.contains_key(id));
        }
    }

    pub fn get(&self, name: GlobalName<'_>) -> Result<Global> {
        let unknown = || Error::UnknownGlobal(name.to_string());
        let id = match name {
            GlobalName::Id(id) => id,
            GlobalName::Host(address) => self.by_host.get(&address).ok_or_else(unknown)?,
        };
        let variable = self.by_id.get(id).ok_or_else(unknown)?;
        let &(size, scope) = variable.images.values().next().ok_or_else(unknown)?;
        if variable.images.values().any(|other| *other != (size, scope)) {
            return Err(Error::ConflictingGlobal(id.into()));
        }
        Ok(Global {
            id: id.into(),
            size: size as usize,
            scope,
            host_address: variable.host_address,
            initial: variable.initial.clone(),
            images: variable.images.keys().copied().collect(),
            life: variable.life,
        })
    }

    pub fn is_alive(&self, id: &str, life: u64) -> bool {
        self.by_id.get(id).is_some_and(|variable| variable.life == life)
    }

    fn variable(&mut self, id: &str) -> &mut Variable {
        self.lives += 1;
        self.by_id.entry(id.into()).or_insert(Variable { life: self.lives, ..Variable::default() })
    }
}
