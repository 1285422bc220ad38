//! Native binaries as input. Nearly all are loaded as they are, faster than any lookup. For one that
//! was made for another device, the driver compiles the SPIR-V inside it.

use jitcache_flow::process::Lock;
use jitcache_image::Binary;
use memchr::memmem;

use super::target::Model;

const SPIRV_MAGIC: [u8; 4] = 0x0723_0203_u32.to_le_bytes();

/// A model of device, and the targets of a binary that it is given.
#[derive(PartialEq)]
pub struct Pairing(Model, Vec<String>);

/// Only the driver knows which other targets suit a device, so its first answer is remembered.
static SUITED: Lock<Vec<Pairing>> = Lock::new(Vec::new());

impl Pairing {
    /// `None` if the driver will compile nothing.
    pub fn in_doubt(model: &Model, code: &[u8]) -> Option<Self> {
        let binary = Binary::parse(code).ok()?;
        let members = binary.members.into_iter().map(|member| member.binary.target);
        let targets: Vec<_> = members.chain([binary.target]).flatten().collect();
        let ip = model.ip_version;
        let is_own = targets.contains(&format!("{}.{}.{}", ip >> 22, ip >> 14 & 0xFF, ip & 0x3F));
        let pairing = Self(model.clone(), targets);
        let is_suited = is_own || SUITED.lock().contains(&pairing);
        (!is_suited && memmem::find(code, &SPIRV_MAGIC).is_some()).then_some(pairing)
    }

    pub fn remember_as_suited(self) {
        SUITED.lock().push(self);
    }
}
