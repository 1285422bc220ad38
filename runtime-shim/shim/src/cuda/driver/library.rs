//! The driver's library, and the GPUs that it sees.

use std::{
    env,
    ffi::{CStr, c_char, c_int, c_void},
    path::PathBuf,
    ptr,
    sync::OnceLock,
};

use jitcache_flow::{
    Bypass, Description, Environment, Facts,
    drivers::Family,
    identity::library_at,
    recipe::{Recipe, Step},
};

use crate::{
    cuda::{
        foreign::{Handle, Status, check, find},
        settings::{environment, starts_with_any},
    },
    preload::{Address, Library},
};

const COMPUTE_MODE: c_int = 20;
const CAPABILITY_MAJOR: c_int = 75;
const CAPABILITY_MINOR: c_int = 76;

/// The variables that bear on which code the driver picks or makes.
const VARIABLES: [&str; 9] = [
    "CUDA_FORCE_ALLOW_",
    "CUDA_FORCE_BT",
    "CUDA_FORCE_INTERTASK_",
    "CUDA_JIT_",
    "CUDA_PTX",
    "CUDA_PREFER_",
    "CUDA_DEVCODE_",
    "CUDA_TEST_",
    "CUDA_ENABLE_TMEM_",
];
/// With these the user tests the JIT, or forbids it.
const OVERRIDES: [&str; 4] =
    ["CUDA_FORCE_PTX_JIT", "CUDA_FORCE_JIT", "CUDA_DISABLE_PTX_JIT", "CUDA_DISABLE_JIT"];

/// The driver also has switches with names like `CUDA_03b69110`.
fn changes_code(name: &str) -> bool {
    let is_number = |rest: &str| rest.len() >= 8 && rest.bytes().all(|it| it.is_ascii_hexdigit());
    starts_with_any(name, &VARIABLES) || name.strip_prefix("CUDA_").is_some_and(is_number)
}

#[derive(Clone)]
pub struct Gpu {
    pub device: c_int,
    pub name: String,
    /// 90 for compute capability 9.0.
    pub capability: u32,
    /// Whether several processes may have a context on it.
    pub is_shared: bool,
}

macro_rules! driver {
    ($($field:ident: $name:ident($($type:ty),*);)*) => {
        pub struct Driver {
            $(pub $field: unsafe extern "C" fn($($type),*) -> Status,)*
            path: PathBuf,
            environment: Environment,
            /// The one of [`OVERRIDES`] that is set.
            pub overridden_by: Option<&'static str>,
            identity: OnceLock<Result<Facts, Bypass>>,
            gpus: OnceLock<Vec<Gpu>>,
        }

        impl Driver {
            fn new(library: &Library) -> Option<Self> {
                let is_set = |name: &&str| env::var_os(name).is_some_and(|it| it != "0" && it != "");
                Some(Self {
                    // SAFETY: each type is that of the function of its name.
                    $($field: unsafe { find(library, stringify!($name)) }?,)*
                    path: library_at(library.symbol(c"cuLinkComplete")?)?,
                    environment: environment(changes_code),
                    overridden_by: OVERRIDES.into_iter().find(is_set),
                    identity: OnceLock::new(),
                    gpus: OnceLock::new(),
                })
            }
        }
    };
}

driver! {
    init: cuInit(u32);
    version: cuDriverGetVersion(*mut c_int);
    device_count: cuDeviceGetCount(*mut c_int);
    device: cuDeviceGet(*mut c_int, c_int);
    device_name: cuDeviceGetName(*mut c_char, c_int, c_int);
    attribute: cuDeviceGetAttribute(*mut c_int, c_int, c_int);
    current_context: cuCtxGetCurrent(*mut Handle);
    current_device: cuCtxGetDevice(*mut c_int);
    primary_state: cuDevicePrimaryCtxGetState(c_int, *mut u32, *mut c_int);
    retain_primary: cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    release_primary: cuDevicePrimaryCtxRelease_v2(c_int);
    create_context: cuCtxCreate_v2(*mut Handle, u32, c_int);
    destroy_context: cuCtxDestroy_v2(Handle);
    push_context: cuCtxPushCurrent_v2(Handle);
    pop_context: cuCtxPopCurrent_v2(*mut Handle);
    load_module: cuModuleLoadDataEx(*mut Handle, *const u8, u32, *mut u32, *mut usize);
    load_library: cuLibraryLoadData(
        *mut Handle, *const u8, *mut u32, *mut usize, u32, *mut u32, *mut usize, u32
    );
    link_create: cuLinkCreate_v2(u32, *mut u32, *mut usize, *mut Handle);
    link_add: cuLinkAddData_v2(
        Handle, u32, *const u8, usize, *const c_char, u32, *mut u32, *mut usize
    );
    link_complete: cuLinkComplete(Handle, *mut *mut c_void, *mut usize);
    link_destroy: cuLinkDestroy(Handle);
}

impl Driver {
    /// The driver that has a function at `address`. A process has only one.
    pub fn at(address: Address) -> Option<&'static Self> {
        static DRIVER: OnceLock<Option<Driver>> = OnceLock::new();
        DRIVER.get_or_init(|| Self::new(&Library::containing(address)?)).as_ref()
    }

    /// `None` until the application has started the driver.
    pub fn gpus(&self) -> Option<&[Gpu]> {
        if self.gpus.get().is_none() {
            let mut count = 0;
            // SAFETY: the pointer is to a local.
            check(unsafe { (self.device_count)(&mut count) }).ok()?;
            _ = self.gpus.set((0..count).map(|ordinal| self.gpu(ordinal)).collect::<Option<_>>()?);
        }
        self.gpus.get().map(Vec::as_slice)
    }

    fn gpu(&self, ordinal: c_int) -> Option<Gpu> {
        let (mut device, mut name) = (0, [0_u8; 256]);
        // SAFETY: the pointers are to locals, and the name has room for its NUL.
        unsafe {
            check((self.device)(&mut device, ordinal)).ok()?;
            check((self.device_name)(name.as_mut_ptr().cast(), 255, device)).ok()?;
        }
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: the pointer is to a local.
            check(unsafe { (self.attribute)(&mut value, which, device) }).ok()?;
            u32::try_from(value).ok()
        };
        Some(Gpu {
            device,
            name: CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned(),
            capability: 10 * attribute(CAPABILITY_MAJOR)? + attribute(CAPABILITY_MINOR)?,
            is_shared: attribute(COMPUTE_MODE)? == 0,
        })
    }

    /// The GPU of this thread's context.
    pub fn current_gpu(&self) -> Option<&Gpu> {
        let (mut context, mut device) = (ptr::null_mut(), 0);
        // SAFETY: the pointers are to locals.
        unsafe {
            // compute-sanitizer reports each call that fails, ours too.
            (self.current_context)(&mut context);
            (!context.is_null()).then(|| check((self.current_device)(&mut device)).ok())??;
        }
        self.gpus()?.iter().find(|gpu| gpu.device == device)
    }

    /// The key of a build for `gpu`, but for its inputs and options.
    pub fn describe(&self, gpu: &Gpu) -> Result<Description, Bypass> {
        if let Some(variable) = self.overridden_by {
            return Err(Bypass::new("jit-override", variable));
        }
        let identify = || {
            let (mut facts, mut version) = (Facts::default(), 0);
            // SAFETY: the pointer is to a local.
            unsafe { (self.version)(&mut version) };
            facts.text("CUDA", version.to_string());
            Family::Nvidia.identify(&self.path, &mut facts).map(|()| facts)
        };
        let mut key = Description::default();
        key.device.text("architecture", format!("sm_{}", gpu.capability));
        key.compiler = self.identity.get_or_init(identify).clone()?;
        key.environment = self.environment.facts()?;
        Ok(key)
    }

    pub fn recipe(&self, backend: &str, step: Step) -> Recipe {
        let mut recipe = Recipe::new(backend, step);
        recipe.environment = self.environment.for_recipe();
        recipe
    }
}
