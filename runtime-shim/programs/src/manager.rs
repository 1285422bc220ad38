//! The images and device globals that a process has registered.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use jitcache_image::sycl::{Image, Value};

use crate::device::Device;
use crate::error::{Error, Result};
use crate::globals::{Global, GlobalMap, GlobalName};
use crate::image_id::ImageId;
use crate::options::{Environment, Options};
use crate::select::select_image;

/// The images of one [`ProgramManager::register`].
#[derive(Debug)]
pub struct Registration(Vec<ImageId>);

/// The images and options that make one program.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan<'a> {
    /// The image with the kernel, then those that it is linked with.
    pub images: Vec<Arc<Image<'a>>>,
    pub options: Options,
    pub(crate) ids: Vec<ImageId>,
}

/// Knows every image of a process. Programs are built in a [`Context`](crate::Context).
pub struct ProgramManager<'a> {
    environment: Environment,
    registry: RwLock<Registry<'a>>,
}

#[derive(Default)]
pub(crate) struct Registry<'a> {
    images: BTreeMap<ImageId, Arc<Image<'a>>>,
    kernels: Index,
    exports: Index,
    pub globals: GlobalMap,
    next_id: u64,
    /// How often images were unregistered.
    pub removals: u64,
}

/// The images that hold each name. The names are copies, as they outlive the image that came first.
type Index = HashMap<String, BTreeSet<ImageId>>;

impl<'a> ProgramManager<'a> {
    pub fn new(environment: Environment) -> Self {
        Self { environment, registry: RwLock::default() }
    }

    /// Adds images from [`images_at`](crate::images_at) or
    /// [`images_in_file`](jitcache_image::sycl::images_in_file). On an error none is added.
    pub fn register(&self, images: Vec<Image<'a>>) -> Result<Registration> {
        let globals = images.iter().map(|image| Ok(image.device_globals()?));
        let globals = globals.collect::<Result<Vec<_>>>()?;
        let registry = &mut *self.write();
        let ids = images.into_iter().zip(globals).map(|(image, globals)| {
            let id = ImageId(registry.next_id);
            registry.next_id += 1;
            for (index, names) in registry.indexes(&image) {
                names
                    .iter()
                    .for_each(|name| _ = index.entry(name.to_string()).or_default().insert(id));
            }
            registry.globals.add_image(id, &globals);
            registry.images.insert(id, Arc::new(image));
            id
        });
        Ok(Registration(ids.collect()))
    }

    /// Forgets the images, and the device globals that no other image has. Each context lets go of
    /// their programs and values when it is next used.
    pub fn unregister(&self, registration: Registration) {
        let registry = &mut *self.write();
        for id in registration.0 {
            let Some(image) = registry.images.remove(&id) else { continue };
            for (index, names) in registry.indexes(&image) {
                for name in names {
                    if index.get_mut(name).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                        index.remove(name);
                    }
                }
            }
            registry.globals.remove_image(id, &image.device_globals().unwrap_or_default());
        }
        registry.removals += 1;
    }

    /// The host's side of a `device_global`, before or after its images are registered.
    ///
    /// Without `device_image_scope`, its value starts as `initial` followed by zeros. With it, the
    /// value starts as the image has it.
    pub fn register_global(&self, id: &str, host_address: usize, initial: &[u8]) {
        self.write().globals.add_host(id, host_address, initial);
    }

    /// A `device_global` that some image has.
    pub fn global(&self, name: GlobalName<'_>) -> Result<Global> {
        self.read().globals.get(name)
    }

    /// How `kernel` is built for `device`, when the API's caller asked for `options`.
    pub fn plan(&self, kernel: &str, device: &Device, options: &Options) -> Result<Plan<'a>> {
        let registry = self.read();
        let ids =
            registry.kernels.get(kernel).ok_or_else(|| Error::UnknownKernel(kernel.into()))?;
        self.plan_among(&registry, ids.iter().copied(), device, options)
    }

    /// How each `wanted` kernel of `registration` is built for `device`, by its name. Other
    /// registrations only supply what these images import.
    pub fn plans(
        &self,
        registration: &Registration,
        device: &Device,
        wanted: impl Fn(&str) -> bool,
    ) -> Vec<(Vec<&'a str>, Result<Plan<'a>>)> {
        let registry = self.read();
        let mut holders = BTreeMap::<_, Vec<_>>::new();
        for (id, image) in registration.0.iter().filter_map(|id| registry.images.get_key_value(id))
        {
            for kernel in image.kernels().into_iter().filter(|kernel| wanted(kernel)) {
                holders.entry(kernel).or_default().push(*id);
            }
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (kernel, ids) in holders {
            let chosen = registry.select(ids.iter().copied(), device).unwrap_or(ids[0]);
            groups.entry(chosen).or_default().push(kernel);
        }
        let plan = |id| self.plan_among(&registry, [id], device, &Options::default());
        groups.into_iter().map(|(id, kernels)| (kernels, plan(id))).collect()
    }

    /// How the one image that holds `global` is built for `device`.
    pub(crate) fn plan_holding(&self, global: &Global, device: &Device) -> Result<Plan<'a>> {
        let registry = self.read();
        let holders = || global.images.iter().copied();
        let plan = self.plan_among(&registry, holders(), device, &Options::default())?;
        match registry.select(holders().filter(|id| *id != plan.ids[0]), device) {
            Ok(other) if registry.images[&other].target == plan.images[0].target => {
                Err(Error::AmbiguousGlobal(global.id.clone()))
            }
            _ => Ok(plan),
        }
    }

    fn plan_among(
        &self,
        registry: &Registry<'a>,
        candidates: impl IntoIterator<Item = ImageId>,
        device: &Device,
        options: &Options,
    ) -> Result<Plan<'a>> {
        let ids = registry.with_dependencies(registry.select(candidates, device)?, device)?;
        let images: Vec<_> = ids.iter().map(|id| registry.images[id].clone()).collect();
        if let Some(what) = images.iter().find_map(|image| device.lacks(image)) {
            return Err(Error::Unsupported { device: device.name.clone(), what });
        }
        Ok(Plan { options: options.resolve(&images[0], device, &self.environment), images, ids })
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Registry<'a>> {
        self.registry.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Registry<'a>> {
        self.registry.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<'a> Registry<'a> {
    pub fn has(&self, id: &ImageId) -> bool {
        self.images.contains_key(id)
    }

    /// Each index, with the names that `image` has in it.
    fn indexes(&mut self, image: &Image<'a>) -> [(&mut Index, Vec<&'a str>); 2] {
        let exports = symbols(image, "exported symbols").collect();
        [(&mut self.kernels, image.kernels()), (&mut self.exports, exports)]
    }

    fn select(&self, ids: impl IntoIterator<Item = ImageId>, device: &Device) -> Result<ImageId> {
        let ids: Vec<_> = ids.into_iter().filter(|id| self.has(id)).collect();
        let images: Vec<&Image<'_>> = ids.iter().map(|id| &*self.images[id]).collect();
        Ok(ids[select_image(device, &images)?])
    }

    /// `main`, then the images that export what it imports, and so on.
    fn with_dependencies(&self, main: ImageId, device: &Device) -> Result<Vec<ImageId>> {
        let (mut ids, mut taken) = (vec![main], HashSet::from([main]));
        let mut next = 0;
        while let Some(importer) = ids.get(next).map(|id| &self.images[id]) {
            for symbol in symbols(importer, "imported symbols") {
                let exporters = self.exports.get(symbol).into_iter().flatten();
                let exporters: Vec<_> = (exporters.copied())
                    .filter(|id| can_supply(&self.images[id], importer, device))
                    .collect();
                if !exporters.iter().any(|id| taken.contains(id)) {
                    let id =
                        exporters.first().ok_or_else(|| Error::UnresolvedSymbol(symbol.into()))?;
                    taken.insert(*id);
                    ids.push(*id);
                }
            }
            next += 1;
        }
        Ok(ids)
    }
}

fn symbols<'s, 'a>(image: &'s Image<'a>, set: &'s str) -> impl Iterator<Item = &'a str> {
    image.set(set).map(|property| property.name)
}

/// DPC++ embeds two `bfloat16` libraries, of which one needs the hardware's conversions.
fn can_supply(exporter: &Image<'_>, importer: &Image<'_>, device: &Device) -> bool {
    let library = exporter.property("devicelib metadata", "bfloat16");
    exporter.target == importer.target
        && device.has_architecture_for(exporter)
        && library.is_none_or(|native| native == Value::Number(device.bfloat16.into()))
}
